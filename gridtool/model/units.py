"""Tell different spellings of one unit from different units."""

import re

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


def canonical(units: str) -> tuple[tuple[str, int], ...]:
    """Equal for `m s**-1`, `m s-1` and `m/s`, or for `millibars` and `hPa`. It converts nothing."""
    factors = [
        (_usual(name), int(power or 1) * (-1 if per else 1)) for per, name, power in _FACTOR.findall(units)
    ]
    return tuple(sorted(factor for factor in factors if factor[0] != "1"))


def _usual(name: str) -> str:
    return next((usual for usual, it in _SPELLINGS.items() if re.fullmatch(it, name.lower())), name)
