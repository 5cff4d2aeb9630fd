"""What a variable is, and how to bring it to degrees Celsius or millimetres a month."""

import re
from dataclasses import dataclass

import xarray as xr

from terratrain.data.units import find_conversion

PRECIPITATION, MINIMUM, MAXIMUM, MEAN = "precipitation", "minimum", "maximum", "mean"
CELSIUS, MILLIMETRES = "degC", "mm/month"

_NAMES = {
    PRECIPITATION: "pr prcp precip prec pre ppt pcp tp rr rain rainfall prate precipitation",
    MINIMUM: "tmin tasmin tmn tn tmmn mn2t t2mmin mintemp tempmin",
    MAXIMUM: "tmax tasmax tmx tx tmmx mx2t t2mmax maxtemp tempmax",
    MEAN: "tas t2m tmean tavg tave tg tmp tair air temp temperature airtemperature",
}
_PRECIPITATION = r"(lwe_(thickness_of_)?)?(precipitation|rainfall)_(amount|flux|rate)"


def kind_of(variable: xr.DataArray) -> str:
    """Precipitation, or the minimum, maximum or mean air temperature. Empty for all else."""
    name = re.sub(r"[^a-z0-9]", "", str(variable.name).lower())
    by_name = next((kind for kind, names in _NAMES.items() if name in names.split()), "")
    standard = str(variable.attrs.get("standard_name", ""))
    if re.fullmatch(_PRECIPITATION, standard):
        return PRECIPITATION
    if standard == "air_temperature" and by_name not in (MINIMUM, MAXIMUM):
        about = f"{variable.attrs.get('cell_methods')} {variable.attrs.get('long_name')}".lower()
        return next((kind for kind in (MINIMUM, MAXIMUM) if kind in about), MEAN)
    return "" if re.match("sea_|soil_", standard) else by_name


@dataclass(frozen=True)
class Conversion:
    units: str  # after it
    scale: float = 1
    offset: float = 0
    is_daily_rate: bool = False  # once scaled; the month's length then makes it a total

    @classmethod
    def of(cls, variable: xr.DataArray, units: str, step_days: float) -> "Conversion":
        """Units that it does not know stay as they are."""
        kind, about = kind_of(variable), f"{variable.name} {variable.attrs}".lower()
        if kind == PRECIPITATION and units:
            return cls._of_precipitation(units, step_days) or cls(units)
        if units and (kind or "anomal" not in about) and (found := find_conversion(units, CELSIUS)):
            return cls(CELSIUS, found.scale, found.offset)
        return cls(units)

    @classmethod
    def _of_precipitation(cls, units: str, step_days: float) -> "Conversion | None":
        is_monthly = 28 <= step_days <= 31
        if re.search(r"/ ?m$|mo(n|nth)?\b", units) and (
            total := find_conversion(units, MILLIMETRES)
        ):
            return cls(MILLIMETRES, total.scale)
        if rate := find_conversion(units, "mm/day"):
            return cls(MILLIMETRES, rate.scale, is_daily_rate=True)
        depth = find_conversion(units, "mm")
        # Monthly files in metres hold either totals or daily means, so those stay unknown.
        if not depth or (is_monthly and depth.scale == 1000):
            return None
        return cls(MILLIMETRES, depth.scale / (1 if is_monthly else step_days), 0, not is_monthly)
