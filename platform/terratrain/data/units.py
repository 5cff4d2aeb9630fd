"""Conversions between units as Earth scientists spell them."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import product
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
    (factor, given), (divisor, wanted) = _factored(given), _factored(wanted)
    if given == wanted:
        return Conversion(factor / divisor)
    with warnings.catch_warnings(action="ignore"):
        from cf_xarray.units import units  # takes a second

    densities = ("", " / (kg / liter)", " * (kg / liter)") if "g" in given + wanted else ("",)
    spellings = ((given, wanted), (given.lower(), wanted.lower()))
    for (source, target), density in product(spellings, densities):
        with suppress(Exception):  # pint's parser raises many kinds
            unit = units.Unit(source + density)
            zero, one = (units.Quantity(n, unit).m_as(target) / divisor for n in (0.0, factor))
            return Conversion(float(f"{one - zero:.12g}"), float(zero))
    return None


def _factored(units: str) -> tuple[float, str]:
    """Such as 0.1 mm, which UDUNITS allows and pint does not."""
    parts = re.fullmatch(
        r"((?:0?\.0*[1-9]\d*|[1-9]\d*\.?\d*)(?:e[-+]?\d+)?)(?: +([a-z].*))?", units.strip(), re.I
    )
    return (float(parts[1]), _respelled(parts[2] or "1")) if parts else (1, _respelled(units))


def _respelled(units: str) -> str:
    units = units.strip()
    for pattern, standard in _RESPELLED.items():
        units = re.sub(pattern, standard, units, flags=re.IGNORECASE)
    return units
