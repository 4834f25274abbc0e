"""What CF conventions say a variable or dimension is for, and which spellings are one unit."""

import re
from collections.abc import Iterable

from gridtool.model.arrays import TEXT
from gridtool.model.dataset import CHANNEL, STACK, Dataset, Variable, base_name, group_of, look_up

# Attributes whose words name other variables, without which this one cannot be interpreted.
REFERENCES = ("coordinates", "bounds", "climatology", "grid_mapping", "labels", "formula_terms")
_POSITION_ATTRS = ("sample_dimension", "instance_dimension", "compress")
_LEVEL_NAME = re.compile(r"(.*_)?(p?lev(el)?s?|height|depth|altitude|pressure)\d*|isobaric.*")
_MEMBER_NAME = re.compile(r"number|realization|ens|(ens(emble)?_?)?member(_id)?")
_TIME_NAME = re.compile(r"(.*_)?(time|date)s?(_.*|\d+)?", re.IGNORECASE)
# WRF has Times, and MPAS xtime. A name such as date_written tells of something else.
_TEXT_TIME_NAME = re.compile(
    r"((valid|obs|iso|utc|str|char)_?)?(x?time|date|date_?time|time_?stamp)s?"
    r"(_?(str|string|text|chars?|iso|iso8601|utc))?",
    re.IGNORECASE,
)
# The units and the usual names of each. WRF has XLAT, ICON clat, POP TLAT and MPAS latCell.
_ANGLES = {
    "latitude": (r"degrees?[_ ]?(n|north|latitude)", r"(.*_|[xctu])?lat(itude)?(_.*|cell|edge|vertex)?"),
    "longitude": (r"degrees?[_ ]?(e|east|longitude)", r"(.*_|[xctu])?lon(g|gitude)?(_.*|cell|edge|vertex)?"),
}
_SPELLINGS = {
    "hPa": r"millibars?|mbar|mb|hectopascals?",
    "Pa": r"pascals?",
    "K": r"kelvins?|deg(rees?)?_?k",
    "degC": r"deg(rees?)?_?c(elsius)?|celsius|°c",
    "m": r"met(er|re)s?",
    "s": r"sec(ond)?s?",
    "%": r"percent",
    "degrees_north": r"degrees?_?n(orth)?",
    "degrees_east": r"degrees?_?e(ast)?",
}
_FACTOR = re.compile(r"(/?)\s*([^\s/.*^\d+-]+|\d+(?:\.\d*)?(?:e[+-]?\d+)?)(?:\*\*|\^)?([+-]?\d+)?")


def has_dates(variable: Variable) -> bool:
    """Whether its numbers count from a date, as in `hours since 1900-01-01`."""
    return variable.dtype.kind in "iuf" and " since " in variable.text("units").lower()


def text_times(dataset: Dataset) -> list[str]:
    """The variables that should hold a time as text for each step of their first dimension."""
    return [
        name
        for name, it in dataset.variables.items()
        if it.dtype.kind in "SO"
        and len(it.dims) == 1 + (it.dtype == "S1")
        and (
            _TEXT_TIME_NAME.fullmatch(base_name(name))
            or is_marked_as_time(it)
            or (name == it.dims[0] and _TIME_NAME.fullmatch(base_name(name)))
        )
    ]


def is_duration(variable: Variable) -> bool:
    """A span of time, such as a forecast's step, whose unit xarray picks anew for each file."""
    is_marked = (
        variable.text("dtype").startswith("timedelta") or variable.text("standard_name") == "forecast_period"
    )
    return is_marked and variable.dtype.kind in "iuf" and bool(variable.text("units"))


def is_marked_as_time(variable: Variable) -> bool:
    return (
        variable.text("axis").upper() == "T"
        or variable.text("standard_name") == "time"
        or variable.text("_CoordinateAxisType") == "Time"
    )


def dated_dims(dataset: Dataset) -> set[str]:
    """The dimensions that have a date for each step, as a number or as text."""
    dims = {it.dims[0] for it in dataset.variables.values() if len(it.dims) == 1 and has_dates(it)}
    return dims | {dataset.variables[name].dims[0] for name in text_times(dataset)}


def time_dims(dataset: Dataset) -> list[str]:
    """The dimensions that run along time, surest first. A name counts only where nothing else speaks."""
    with_dates = dated_dims(dataset)

    def evidence(dim: str) -> tuple[bool, ...]:
        own = dataset.coordinate(dim)
        named = bool(_TIME_NAME.fullmatch(base_name(dim)))
        if own and (has_dates(own) or is_marked_as_time(own)):
            return (True, has_dates(own), dataset.dims[dim] > 1, is_marked_as_time(own), named)
        # Dates along a dimension with another coordinate, such as a station's first day, are not its axis.
        dated = (named or not own) and dim in with_dates
        return (False, dated, named, not own and dim in dataset.unlimited)

    # The two ends of a scalar time's bounds are dates along a dimension too.
    bounds = (bounds_of(dataset, name) for name, it in dataset.variables.items() if not it.dims)
    ends = {dim for paths in bounds for path in paths for dim in dataset.variables[path].dims[-1:]}
    scores = {dim: evidence(dim) for dim in dataset.dims if dim not in ends}
    return sorted((dim for dim in scores if any(scores[dim])), key=scores.__getitem__, reverse=True)


def lead_dims(dataset: Dataset) -> list[str]:
    """The dimensions along which a forecast has several lead times."""
    dims = [dim for dim, length in dataset.dims.items() if length > 1 and dim in dataset.variables]
    return [dim for dim in dims if is_duration(dataset.variables[dim])]


def step_dims(dataset: Dataset) -> list[str]:
    """The dimensions to step through, surest first."""
    return [*time_dims(dataset), *lead_dims(dataset)]


def time_axis(variable: Variable, times: list[str]) -> int | None:
    """Which of a variable's axes is time, given its dataset's `time_dims`."""
    return next((variable.dims.index(dim) for dim in times if dim in variable.dims), None)


def referenced_by(dataset: Dataset, name: str, attrs: tuple[str, ...] = REFERENCES) -> list[str]:
    """The variables that `name`'s attributes point to."""
    words = [word.rstrip(":") for attr in attrs for word in dataset.variables[name].text(attr).split()]
    return [path for word in words if (path := look_up(word, group_of(name), dataset.variables))]


def bounds_of(dataset: Dataset, name: str) -> list[str]:
    return referenced_by(dataset, name, ("bounds", "climatology"))


def auxiliaries(dataset: Dataset, names: Iterable[str]) -> set[str]:
    """The variables that any of `names` has among its `coordinates`."""
    return {path for name in names for path in referenced_by(dataset, name, ("coordinates",))}


def coordinates(dataset: Dataset) -> set[str]:
    """The variables that describe the grid rather than hold data: coordinates, bounds and projections."""
    found = {name for name in dataset.variables if name in dataset.dims} | set(text_times(dataset))
    for name in dataset.variables:
        found.update(referenced_by(dataset, name, REFERENCES[:-1]))
    for group, attrs in dataset.groups.items():
        words = str(attrs.get("coordinates", "")).split()
        found.update(path for word in words if (path := look_up(word, group, dataset.variables)))
    return found


def fields(dataset: Dataset) -> list[str]:
    """The numeric data variables."""
    skipped = coordinates(dataset)
    return [
        name
        for name, variable in dataset.variables.items()
        if name not in skipped and variable.dims and variable.dtype.kind in "iuf" and not has_dates(variable)
    ]


def positions(dataset: Dataset) -> set[str]:
    """The variables that say where or when, even if no attribute names them as coordinates."""
    terms = {it for name in dataset.variables for it in referenced_by(dataset, name, ("formula_terms",))}
    return {
        name
        for name, it in dataset.variables.items()
        if angle(name, it)
        or re.fullmatch(r"\w+ as %.*", it.text("units").lower())
        or it.text("standard_name") in ("time", "grid_latitude", "grid_longitude")
        or re.fullmatch(r"(.*_)?(?i:lat(itude)?|lon(gitude)?)(_.*|[A-Z][a-z]+)?", base_name(name))
        or (name in terms and (len(it.dims) < 2 or it.shape[1:] == (2,)))
    }


def summaries(dataset: Dataset) -> list[str]:
    """The variables that describe all the steps together, and so change when there are more."""
    variables = dataset.variables.items() if STACK in dataset.variables else ()
    return [name for name, it in variables if it.dims == (CHANNEL,) and it.dtype != TEXT]


def ragged_dims(dataset: Dataset) -> dict[str, str]:
    """The dimensions whose positions a CF ragged or gathered array counts or lists, and in which variable."""
    found: dict[str, str] = {}
    for name, it in dataset.variables.items():
        words = [word for key in _POSITION_ATTRS for word in it.text(key).split()]
        if dims := [dim for word in words if (dim := look_up(word, group_of(name), dataset.dims))]:
            found |= dict.fromkeys([*dims, *it.dims] if it.text("sample_dimension") else dims, name)
    return found


def angle(name: str, variable: Variable) -> str | None:
    """`latitude` or `longitude` if it holds the earth's. Those about a rotated pole are neither."""
    units, standard = variable.text("units").lower(), variable.text("standard_name")
    if standard in _ANGLES:
        return standard
    if standard.startswith("grid_") or base_name(name) in ("rlat", "rlon"):
        return None
    if marked := next((it for it in _ANGLES if re.fullmatch(_ANGLES[it][0], units)), None):
        return marked
    if not re.fullmatch(r"|deg(?!(rees?)?[_ ]?[cfk]).*|rad(ians?)?", units):
        return None
    return next((it for it in _ANGLES if re.fullmatch(_ANGLES[it][1], base_name(name).lower())), None)


def angles(dataset: Dataset) -> tuple[list[str], list[str]]:
    """The latitudes and the longitudes of cells, the likeliest first."""
    bounds = {it for name in dataset.variables for it in bounds_of(dataset, name)}
    labels = coordinates(dataset)
    found = {
        name: angle(name, it)
        for name, it in dataset.variables.items()
        if it.dtype.kind in "iuf" and name not in bounds
    }
    # WRF's CLAT and CLONG are of its computational grid, which need not be the earth's.
    names = sorted(found, key=lambda it: (it not in labels, base_name(it) in ("CLAT", "CLONG")))
    return [it for it in names if found[it] == "latitude"], [it for it in names if found[it] == "longitude"]


def is_radians(name: str, variable: Variable) -> bool:
    """Of an angle. MPAS has radians, and often does not say so."""
    units = variable.text("units").lower()
    return units.startswith("rad") or (not units and name.endswith(("Cell", "Edge", "Vertex")))


def is_longitude(name: str, variable: Variable) -> bool:
    """Whether its numbers come round after 360."""
    is_rotated = variable.text("standard_name") == "grid_longitude"
    return (is_rotated or angle(name, variable) == "longitude") and not is_radians(name, variable)


def is_vertical(dataset: Dataset, dim: str) -> bool:
    if _LEVEL_NAME.fullmatch(base_name(dim).lower()):
        return True
    own = dataset.variables.get(dim)
    return own is not None and (
        own.text("axis").upper() == "Z"
        or "positive" in own.attrs
        or canonical(own.text("units")) in (canonical("hPa"), canonical("Pa"))
    )


def is_member(name: str, variable: Variable) -> bool:
    """Whether it tells the members of an ensemble apart."""
    return variable.text("standard_name") == "realization" or bool(
        _MEMBER_NAME.fullmatch(base_name(name).lower())
    )


def canonical(units: str) -> tuple[tuple[str, int], ...]:
    """Equal for `m s**-1`, `m s-1` and `m/s`, or for `millibars` and `hPa`. It converts nothing."""
    factors = [
        (_usual(name), int(power or 1) * (-1 if per else 1)) for per, name, power in _FACTOR.findall(units)
    ]
    return tuple(sorted(factor for factor in factors if factor[0] != "1"))


def _usual(name: str) -> str:
    return next((usual for usual, it in _SPELLINGS.items() if re.fullmatch(it, name.lower())), name)
