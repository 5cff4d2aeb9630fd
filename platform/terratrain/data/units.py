"""Conversions between units as Earth scientists spell them."""

import re
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

from terratrain.errors import UserError

_DEGREES = r"(?:°|º|deg(?:rees?)?)?[ _.]*"
_RESPELLED = {
    rf"^{_DEGREES}(c|celsius|centigrade)$": "degC",
    rf"^{_DEGREES}(f|fahrenheit)$": "degF",
    rf"^{_DEGREES}(k|kelvins?)$": "K",
    r"^(-|none|unitless|dimensionless|fraction|ratio|index|\(?0 ?- ?1\)?)$": "1",
    r"^(mm|cm|in) ?/ ?(m|mo|mon)$": r"\1/month",
    r"\bmon\b": "month",
    r" of water( equivalent)?": "",
    r"\b(millibars?|mb)\b": "mbar",
    r"^us[ _-]survey[ _-]f(oo|ee)t$": "survey_foot",
    r"(?<=[a-z\d])\.(?=[a-z])": " ",
}


@dataclass(frozen=True)
class Conversion:
    scale: float = 1
    offset: float = 0

    def __call__(self, values: Any) -> Any:
        return values if self == Conversion() else values * self.scale + self.offset

    def inverse(self) -> "Conversion":
        return Conversion(1 / self.scale, -self.offset / self.scale)


def conversion(given: object, wanted: object, of: object) -> Conversion:
    """Where either side names no units, values stay as they are. `of` is for the message."""
    found = find_conversion(str(given), str(wanted)) if given and wanted else Conversion()
    if found is None:
        raise UserError(
            f"{of!r} is in {given}, which cannot be converted to {wanted}. Convert it, or correct "
            "its units attribute."
        )
    return found


@cache
def find_conversion(given: str, wanted: str) -> Conversion | None:
    """A kilogram a square metre counts as a millimetre, as of water, and a month as 30.44 days."""
    given, wanted = _respelled(given), _respelled(wanted)
    if given == wanted:
        return Conversion()
    with warnings.catch_warnings(action="ignore"):
        from cf_xarray.units import units  # takes a second

    for density in ("", " / water", " * water") if "g" in given + wanted else ("",):
        for spell in (str, str.lower):
            try:
                unit = spell(given) + density.replace("water", "(kg / liter)")
                zero, one = (
                    units.Quantity(n, units.Unit(unit)).m_as(spell(wanted)) for n in (0.0, 1.0)
                )
            except Exception:  # pint's parser raises many kinds
                continue
            return Conversion(float(f"{one - zero:.12g}"), float(zero))
    return None


def _respelled(units: str) -> str:
    units = units.strip()
    for pattern, standard in _RESPELLED.items():
        units = re.sub(pattern, standard, units, flags=re.IGNORECASE)
    return units
