"""What there is to draw, whatever it is drawn on. All text in it is safe to print."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gridtool.model.arrays import Values


@dataclass(frozen=True)
class Axis:
    name: str
    values: Values  # floats
    text: Callable[[float], str] = "{:.6g}".format
    is_reversed: bool = False  # grows downwards, as pressure does
    is_time: bool = False

    def ticks(self, low: float, high: float, most: int, is_angle: bool = False) -> list[float]:
        """Round numbers, or for dates, some of the steps themselves."""
        if self.is_time:
            steps = np.unique(self.values[np.isfinite(self.values)])
            wanted = np.linspace(0, len(steps) - 1, most).round().astype(int)
            return [float(it) for it in steps[np.unique(wanted)]]
        return round_numbers(low, high, most, is_angle)


@dataclass(frozen=True)
class Picture:
    title: str  # the variable
    where: str  # the slice
    units: str
    values: Values  # floats, with NaN for what is missing
    x: Axis

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value, or NaN if there is none."""
        return float(np.fmin.reduce(self.values, None)), float(np.fmax.reduce(self.values, None))

    def drawable(self) -> Self:
        """In larger units, if differences and margins of the values could overflow."""
        if not any(abs(it) > 1e300 for it in self.limits):
            return self
        return replace(self, values=self.values / 1e300, units=f"x 1e300 {self.units}".rstrip())


@dataclass(frozen=True)
class Map(Picture):
    """The axes label the columns and the rows of `values`, or if it `is_scattered`, each of its cells."""

    y: Axis
    is_geographic: bool
    is_scattered: bool = False


@dataclass(frozen=True)
class Lines(Picture):
    """`values` has a row for each name."""

    names: list[str]


def round_numbers(low: float, high: float, most: int, is_angle: bool = False) -> list[float]:
    if not high > low:
        return [low]
    least = (high - low) / most
    power = 10.0 ** math.floor(math.log10(least))
    steps = (10, 15, 30, 45, 60, 90, 180, 360) if is_angle and least > 5 else (1, 2, 5, 10)
    scale = 1 if is_angle and least > 5 else power
    step = next((it * scale for it in steps if it * scale >= least), least)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def number_text(value: float, low: float, high: float) -> str:
    """With enough digits to tell apart the numbers from `low` to `high`."""
    size = max(abs(low), abs(high))
    if not (size and high > low):
        return f"{value:.7g}"
    digits = math.ceil(math.log10(size / (high - low))) + 3
    return f"{value:.{max(digits, len(str(int(size))) if size < 1e7 else 0)}g}"
