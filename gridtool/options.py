"""Option values, which the library takes either as Python objects or as the command line's text."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, TypeVar

from gridtool.errors import GridtoolError

T = TypeVar("T")

# "a,b" or ["a", "b"]
Names = str | Iterable[str] | None
# "a=1,b=2", ["a=1", "b=2"] or {"a": 1, "b": 2}
Pairs = str | Iterable[str] | Mapping[str, Any] | None


def check_least(least: int, **numbers: float | None) -> None:
    """Refuse any of `numbers` that is below `least`. None stands for an option's default."""
    for name, value in numbers.items():
        if value is not None and not (isinstance(value, Real) and least <= float(value) < math.inf):
            raise GridtoolError(f"--{name.replace('_', '-')} must be at least {least}, but is {value!r}")


def names(value: Names) -> list[str]:
    texts = [value] if isinstance(value, str) else value or ()
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def as_given(paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[str]:
    return [os.fspath(it) for it in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def pairs(option: str, value: Pairs, parse: Callable[[Any], T], example: str) -> dict[str, T]:
    """Text with no `=` continues the value before it, so `level=500,850,time=0` has two pairs."""
    found: dict[str, Any] = dict(value) if isinstance(value, Mapping) else {}
    for item in [] if isinstance(value, Mapping) else names(value):
        key, equals, text = map(str.strip, item.partition("="))
        if equals and key in found:
            raise GridtoolError(f"{option} names {key} twice")
        if equals:
            found[key] = text
        elif found:
            found[next(reversed(found))] += f",{item}"
        else:
            raise GridtoolError(f"{option} {item}: write it like {example}")
    for key, item in found.items():
        try:
            found[key] = parse(item)
        except (ValueError, TypeError):
            raise GridtoolError(f"{option} {key}={item}: write it like {example}") from None
    return found
