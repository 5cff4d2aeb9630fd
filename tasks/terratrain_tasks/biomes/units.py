"""What a variable is, and how to bring it to degrees Celsius or millimetres a month."""

import re
from dataclasses import dataclass

import xarray as xr

PRECIPITATION, MINIMUM, MAXIMUM, MEAN = "precipitation", "minimum", "maximum", "mean"
CELSIUS, MILLIMETRES = "degC", "mm/month"

_NAMES = {
    PRECIPITATION: "pr prcp precip prec pre ppt pcp tp rr rain rainfall prate precipitation",
    MINIMUM: "tmin tasmin tmn tn tmmn mn2t t2mmin mintemp tempmin",
    MAXIMUM: "tmax tasmax tmx tx tmmx mx2t t2mmax maxtemp tempmax",
    MEAN: "tas t2m tmean tavg tave tg tmp tair air temp temperature airtemperature",
}
_PRECIPITATION = r"(lwe_(thickness_of_)?)?(precipitation|rainfall)_(amount|flux|rate)"
_DEGREES = {
    "c|celsius|centigrade": (1, 0),
    "k|kelvins?": (1, -273.15),
    "f|fahrenheit": (5 / 9, -160 / 9),
}
_DEPTHS = {r"mm|millimet(?:er|re)s?|kgm-2": 1, "cm": 10, "in|inch|inches": 25.4, "m": 1000}
_DAYS = {"s|sec|second": 1 / 86400, "h|hr|hour": 1 / 24, "d|day": 1, "a|yr|year": 365.25}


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


def spelling(units: str) -> str:
    """One spelling of "m s-1", "m/s" and "m s**-1"."""
    tight = re.sub(r"[\s_.*^]", "", re.sub(r"\bper\b", "/", units.lower()))
    return re.sub(r"/([a-z]+)$", r"\1-1", tight.replace("/m/m", "m-2").replace("/m2", "m-2"))


@dataclass(frozen=True)
class Conversion:
    units: str  # after it
    scale: float = 1
    offset: float = 0
    is_daily_rate: bool = False  # once scaled; the month's length then makes it a total

    @classmethod
    def of(cls, variable: xr.DataArray, units: str, step_days: float) -> "Conversion":
        """Units that it does not know stay as they are."""
        kind, spelled = kind_of(variable), spelling(units)
        if kind == PRECIPITATION:
            return cls._of_precipitation(spelled, step_days) or cls(units)
        about = f"{variable.name} {variable.attrs}".lower()
        if kind or "anomal" not in about:
            for names, (scale, offset) in _DEGREES.items():
                if re.fullmatch(f"(°|deg|degrees?)?({names})", spelled):
                    return cls(CELSIUS, scale, offset)
        return cls(units)

    @classmethod
    def _of_precipitation(cls, spelled: str, step_days: float) -> "Conversion | None":
        is_monthly = 28 <= step_days <= 31
        for depths, millimetres in _DEPTHS.items():
            # Monthly files in metres hold either totals or daily means, so those stay unknown.
            if re.fullmatch(depths, spelled) and not (is_monthly and spelled == "m"):
                scale = millimetres / (1 if is_monthly else step_days)
                return cls(MILLIMETRES, scale, is_daily_rate=not is_monthly)
            if re.fullmatch(f"({depths})(m|mo|mon|month)-1", spelled):
                return cls(MILLIMETRES, millimetres)
            for times, days in _DAYS.items():
                if re.fullmatch(f"({depths})({times})-1", spelled):
                    return cls(MILLIMETRES, millimetres / days, is_daily_rate=True)
        return None
