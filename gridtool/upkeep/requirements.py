"""What `verify --require` can ask for, and how it is written."""

import re
from dataclasses import dataclass
from fractions import Fraction

from gridtool.errors import GridtoolError
from gridtool.options import Names

_AMOUNT = r"(?:\d+(?:\.\d+)?|\.\d+)"
_NUMBER = rf"[+-]?{_AMOUNT}(?:[eE][+-]?\d+)?"
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_FORMS = "no-gaps, 'age<=2d', 'missing<=1%', 't2m:missing<=0', 't2m:range=180..340' or 'compared>=100%'"


@dataclass(frozen=True)
class Requirement:
    text: str
    kind: str  # no-gaps, age, compared, missing or range
    variable: str = ""  # or every field
    limit: Fraction = Fraction(0)  # seconds, cells or a share
    is_share: bool = False
    low: float = float("-inf")
    high: float = float("inf")

    def refusal(self, cause: str) -> GridtoolError:
        return GridtoolError(f"--require {self.text!r}: {cause}")


def parse_requirements(require: Names) -> list[Requirement]:
    """An empty one, such as an unset shell variable leaves, is refused like any other that is malformed."""
    texts = [require] if isinstance(require, str) else require or ()
    return [*dict.fromkeys(_parse(part.strip()) for text in texts for part in text.split(","))]


def _parse(text: str) -> Requirement:
    name, _, rule = text.rpartition(":")
    name, rule = name.strip(), rule.replace(" ", "")
    if ":" not in text:
        if rule == "no-gaps":
            return Requirement(text, rule)
        if match := re.fullmatch(rf"age<=({_AMOUNT})({'|'.join(_SECONDS)})", rule):
            return Requirement(text, "age", limit=Fraction(match[1]) * _SECONDS[match[2]])
        if match := re.fullmatch(rf"compared>=({_AMOUNT})%", rule):
            return Requirement(text, "compared", limit=Fraction(match[1]) / 100)
    if name or ":" not in text:
        if match := re.fullmatch(rf"missing<=(?:(\d+)|({_AMOUNT})%)", rule):
            limit = Fraction(match[1]) if match[1] else Fraction(match[2]) / 100
            return Requirement(text, "missing", name, limit, is_share=not match[1])
        if (match := re.fullmatch(rf"range=({_NUMBER})?\.\.(?!\.)({_NUMBER})?", rule)) and any(
            match.groups()
        ):
            low, high = float(match[1] or "-inf"), float(match[2] or "inf")
            if low > high:
                raise Requirement(text, "range").refusal("give the lower end first")
            return Requirement(text, "range", name, low=low, high=high)
    raise Requirement(text, "").refusal(f"write it like {_FORMS}")
