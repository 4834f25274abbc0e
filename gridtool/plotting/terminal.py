"""Draw with characters: in colour, two pixels to each, or else in ASCII shades."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from gridtool.model.arrays import Values
from gridtool.plotting.pictures import Axis, Lines, Map, Picture, number_text, round_numbers
from gridtool.plotting.pixels import Frame, pixel_of

# Viridis, at even steps. Its lightness rises evenly, and it has no grey.
_VIRIDIS = np.frombuffer(bytes.fromhex("440154472d7b3b528b2c728e21918c28ae805ec962addc30fde725"), "u1")
_MISSING = (138, 138, 138)
LINE_COLOURS = "3987e5", "e8772e", "1baf7a", "d55181", "9085e9", "c9a400", "2bb8cc", "8a8a8a"
_SHADES, _MARKS = ".:-=+*#%@", "*o+x#@%="
_BRAILLE_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])
_CUBE_LEVELS = np.array([0, 95, 135, 175, 215, 255])
_MARGIN = 8

Cell = tuple[str, str]  # a style's escape codes, and a character


@dataclass(frozen=True)
class Screen:
    columns: int
    rows: int
    colours: int  # 0, 256, or more for any

    def code(self, rgb: Iterable[int]) -> str:
        red, green, blue = rgb
        if self.colours > 256:
            return f"8;2;{red};{green};{blue}"
        red, green, blue = (abs(_CUBE_LEVELS - int(it)).argmin() for it in (red, green, blue))
        return f"8;5;{16 + 36 * red + 6 * green + blue}"

    def palette(self) -> list[str]:
        """The codes from low to high, and last the one for what is missing."""
        anchors, steps = _VIRIDIS.reshape(-1, 3), np.linspace(0, len(_VIRIDIS) // 3 - 1, 128)
        parts = [np.interp(steps, range(len(anchors)), it).round().astype(int) for it in anchors.T]
        return [*map(self.code, zip(*parts, strict=True)), self.code(_MISSING)]


def draw(picture: Map | Lines, screen: Screen) -> str:
    heading = [line for it in (picture.title, picture.where) for line in textwrap.wrap(it, screen.columns)]
    rows = screen.rows - len(heading) - 2  # the prompt needs room too
    body = _map(picture, screen, rows) if isinstance(picture, Map) else _lines(picture, screen, rows)
    return "\n".join(line.rstrip() for line in heading + body)


def _styled(cells: Iterable[Cell]) -> str:
    runs = ((style, "".join(char for _, char in run)) for style, run in groupby(cells, lambda it: it[0]))
    return "".join(f"\x1b[{style}m{text}\x1b[0m" if style else text for style, text in runs)


def _levels(values: Values, limits: tuple[float, float], count: int) -> Values:
    """From 0 to `count` - 1, and `count` where a value is missing."""
    known = pixel_of(np.nan_to_num(values), limits, count) if limits[1] > limits[0] else count // 2
    return np.where(np.isnan(values), count, known)


def _half_blocks(upper: str, lower: str) -> Cell:
    if upper and lower:
        return f"3{upper};4{lower}", "▀"
    return (f"3{upper or lower}", "▀" if upper else "▄") if upper or lower else ("", " ")


def _map(picture: Map, screen: Screen, rows: int) -> list[str]:
    frame, limits = Frame(picture), picture.limits
    width = max(8, min(screen.columns - _MARGIN, round(max(rows - 3, 4) * 2 * frame.aspect)))
    height = max(2, round(width / frame.aspect / 2))
    values, inside = frame.pixels(width, height * (2 if screen.colours else 1))
    if screen.colours:
        palette = screen.palette()
        codes = np.where(inside, np.array(palette)[_levels(values, limits, len(palette) - 1)], "").tolist()
        body = [_styled(map(_half_blocks, *pair)) for pair in zip(codes[::2], codes[1::2], strict=True)]
        bar = [(f"3{it}", "█") for it in [*palette[:-1:5], palette[-2]]]
        missing = _styled([(f"3{palette[-1]}", "██")])
    else:
        body = list(map("".join, np.array([*_SHADES, " "])[_levels(values, limits, len(_SHADES))]))
        bar, missing = [("", it) for it in _SHADES for _ in range(2)], "blank is"
    ticks = picture.y.ticks(min(frame.down), max(frame.down), max(2, height // 2), picture.is_geographic)
    labels = {int(pixel_of(np.array(it), frame.down, height)): picture.y.text(it) for it in ticks}
    lines = [f"{_fitted(labels.get(n, ''))} {row}" for n, row in enumerate(body)]
    lines.append(" " * _MARGIN + _ruler(picture.x, frame.across, width, picture.is_geographic))
    axes = "" if picture.is_geographic else f"{' ' * _MARGIN}{picture.y.name} against {picture.x.name}"
    return [*lines, axes[: screen.columns], *_scale(picture, bar, missing, screen.columns)]


def _fitted(label: str) -> str:
    """A label that is too long is left out, since a part of a number would mislead."""
    return f"{label if len(label) < _MARGIN else '':>{_MARGIN - 1}}"


def _scale(picture: Picture, bar: list[Cell], missing: str, columns: int) -> list[str]:
    low, high = limits = picture.limits
    if np.isnan(low):
        return ["every value is missing"]
    left, right = number_text(low, *limits), f"{number_text(high, *limits)} {picture.units}".rstrip()
    room = min(len(bar), max(3, columns - _MARGIN - len(left) - len(right) - 2))
    shown = _styled(bar[round(it)] for it in np.linspace(0, len(bar) - 1, room))
    scale = f"{left} {shown} {right}" if high > low else f"all {right}"
    lines = [" " * _MARGIN + scale]
    if np.isnan(picture.values).any():
        joined = f"{lines[0]}   {missing} missing"
        fits = len(re.sub("\x1b.*?m", "", joined)) <= columns
        return [joined] if fits else [*lines, f"{' ' * _MARGIN}{missing} missing"]
    return lines


def _ruler(axis: Axis, edges: tuple[float, float], width: int, is_angle: bool = False) -> str:
    """Labels, each centred on its place as far as there is room."""
    line = ""
    for tick in axis.ticks(*edges, max(2, width // (24 if axis.is_time else 9)), is_angle):
        text = axis.text(tick)
        start = max(0, min(int(pixel_of(np.array(tick), edges, width)) - len(text) // 2, width - len(text)))
        if start > len(line) or not line:
            line = line.ljust(start) + text
    return line


def _widened(low: float, high: float) -> tuple[float, float]:
    return (low, high) if high > low else (low - (abs(low) or 1), high + (abs(low) or 1))


def _lines(picture: Lines, screen: Screen, rows: int) -> list[str]:
    if np.isnan(picture.limits[0]):
        return ["every value is missing"]
    styles = [
        (f"3{screen.code(bytes.fromhex(colour))}", "━") if screen.colours else ("", mark)
        for colour, mark in zip(LINE_COLOURS, _MARKS, strict=True)
    ]
    legend = _legend(picture, styles, screen.columns)
    low, high = _widened(*picture.limits)
    height = max(4, min(rows - 2 - len(legend), 20))
    labels = {
        int(pixel_of(np.array(it), (high, low), height)): number_text(it, low, high)
        for it in round_numbers(low, high, max(3, height // 2))
    }
    margin = max(map(len, labels.values()), default=0)
    width, across = (
        max(8, screen.columns - margin - 2),
        _widened(picture.x.values.min(), picture.x.values.max()),
    )
    bits = _BRAILLE_BITS if screen.colours else np.ones((1, 1), int)
    dots, owners = np.zeros((height, width), int), np.zeros((height, width), int)
    for number, values in enumerate(picture.values):
        y, x = _traced(picture.x.values, values)
        y, x = pixel_of(y, (high, low), height * len(bits)), pixel_of(x, across, width * len(bits[0]))
        at = y // len(bits), x // len(bits[0])
        dots[at], owners[at] = 0, number
        np.bitwise_or.at(dots, at, bits[y % len(bits), x % len(bits[0])])

    def cell(dot: int, owner: int) -> Cell:
        style, mark = styles[owner]
        return (style, chr(0x2800 + dot) if screen.colours else mark) if dot else ("", " ")

    lines = [
        f"{labels.get(n, ''):>{margin}} |{_styled(map(cell, dots[n], owners[n]))}" for n in range(height)
    ]
    name = [] if picture.x.is_time else [picture.x.name.center(screen.columns)]
    return [*lines, " " * (margin + 2) + _ruler(picture.x, across, width), *name, *legend]


def _traced(x: Values, y: Values) -> tuple[Values, Values]:
    """Places along a line, close enough to look joined. It breaks at a missing value."""
    shares = np.linspace(0, 1, max(2, 8000 // len(x)))[:, None]
    y, x = (np.append(it[:-1] + shares * np.diff(it), it) for it in (y, x))
    return y[np.isfinite(y)], x[np.isfinite(y)]


def _legend(picture: Lines, styles: list[Cell], columns: int) -> list[str]:
    lines, used = [], columns
    for name, values, style in zip(picture.names, picture.values, styles, strict=False):
        if name:
            text = (name + " (all missing)" * bool(np.isnan(values).all()))[: columns - 3]
            if used + len(text) + 3 > columns:
                lines.append("")
                used = 0
            lines[-1] += f"{_styled([style] * 2)} {text}   "
            used += len(text) + 6
    return lines
