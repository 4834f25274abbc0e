"""The attributes of variables and coordinates, as users know them from cfgrib."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gridtool.formats.grib.headers import Header
from gridtool.formats.grib.products import Product, text
from gridtool.model.dataset import Attrs

# All that a variable is, in the words that suffixes are made of. An append matches variables by it.
TRAITS = "GRIB_traits"
_VARIABLE_KEYS = (
    *("paramId", "numberOfPoints", "typeOfLevel", "stepType", "gridType", "uvRelativeToGrid", "shortName"),
    *("units", "name", "cfName", "cfVarName", "totalNumber", "numberOfDirections", "numberOfFrequencies"),
    *("NV", "gridDefinitionDescription", "constituentTypeName", "aerosolTypeName", "percentileValue"),
    "probabilityTypeName",
)


def _cf(units: str, standard_name: str, long_name: str, **more: str) -> Attrs:
    return {"units": units, "standard_name": standard_name, "long_name": long_name, **more}


def _date(standard_name: str, long_name: str) -> Attrs:
    return _cf("seconds since 1970-01-01T00:00:00", standard_name, long_name, calendar="proleptic_gregorian")


_DEPTH = _cf("m", "depth", "soil depth", positive="down")
_PRESSURE = _cf("Pa", "air_pressure", "pressure", positive="down")
COORDINATES: dict[str, Attrs] = {
    "latitude": _cf("degrees_north", "latitude", "latitude"),
    "longitude": _cf("degrees_east", "longitude", "longitude"),
    "number": _cf("1", "realization", "ensemble member numerical id"),
    "time": _date("forecast_reference_time", "initial time of forecast"),
    "valid_time": _date("time", "time"),
    "step": _cf("hours", "forecast_period", "time since forecast_reference_time", dtype="timedelta64[ns]"),
    "depthBelowLand": _DEPTH,
    "depthBelowLandLayer": _DEPTH,
    "heightAboveGround": _cf("m", "height", "height above the surface", positive="up"),
    "hybrid": _cf("1", "atmosphere_hybrid_sigma_pressure_coordinate", "hybrid level", positive="down"),
    "isobaricLayer": _PRESSURE,
    "isobaricInPa": _PRESSURE | {"stored_direction": "decreasing"},
    "isobaricInhPa": _PRESSURE | {"stored_direction": "decreasing", "units": "hPa"},
}


def coordinate_attrs(name: str, key: str, edition: int) -> Attrs:
    attrs = COORDINATES.get(name) or {"long_name": f"original GRIB coordinate for key: {key}({name})"}
    is_in_cm = edition == 1 and attrs is _DEPTH
    return {"units": "1"} | attrs | ({"units": "cm"} if is_in_cm else {})


def as_attrs(keys: Mapping[str, Any]) -> Attrs:
    found = {f"GRIB_{key}": it for key, it in keys.items() if it is not None}
    return {key: it if isinstance(it, str) else np.asarray(it)[()] for key, it in found.items()}


def variable_attrs(header: Header, products: Sequence[Product]) -> Attrs:
    keys = {key: header.get(key) for key in _VARIABLE_KEYS}
    # Steps are always in hours here, and cfgrib has ecCodes mark missing points so.
    keys |= {"stepUnits": 1, "missingValue": float(np.finfo("f4").max)}
    if len(types := {it.data_type for it in products}) == 1:
        keys["dataType"] = types.pop() or None
    return as_attrs(keys) | {
        "long_name": keys["name"] or f"original GRIB paramId: {keys['paramId']}",
        "units": keys["units"] or "1",
        "standard_name": keys["cfName"] or "unknown",
    }


def global_attrs(headers: Sequence[Header]) -> Attrs:
    """Those on which the headers agree."""
    each = [
        {"edition": it.get("edition", int), "subCentre": it.get("subCentre", int)}
        | {key: text(it, key) or None for key in ("centre", "centreDescription")}
        for it in headers
    ]
    attrs = as_attrs({key: it for key, it in each[0].items() if all(other[key] == it for other in each)})
    institution = attrs.get("GRIB_centreDescription")
    return attrs | {"Conventions": "CF-1.7"} | ({"institution": institution} if institution else {})
