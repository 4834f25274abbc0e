"""Draw with matplotlib. Names are never read as formulas."""

import io
import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gridtool.plotting.pictures import Lines, Map
from gridtool.plotting.pixels import Frame
from gridtool.plotting.terminal import LINE_COLOURS

_MISSING = "#b0b0b0"
_SCATTERED_PIXELS, _MOST_PIXELS = 600, 1400
_SETTINGS: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
}


def draw(picture: Map | Lines, format: str) -> bytes:
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure(figsize=(8, 4.2), layout="compressed")
        panel = figure.subplots()
        if isinstance(picture, Map):
            _map(picture, figure, panel)
        else:
            _lines(picture, figure, panel)
        lines = (line for it in (picture.title, picture.where) for line in textwrap.wrap(it, 90))
        panel.set_title("\n".join(lines), loc="left", fontsize=10)
        figure.savefig(image := io.BytesIO(), format=format, dpi=130, bbox_inches="tight")
    return image.getvalue()


def _map(picture: Map, figure: Figure, panel: Any) -> None:
    frame, (low, high) = Frame(picture), np.nan_to_num(picture.limits)
    longest = _SCATTERED_PIXELS if picture.is_scattered else _MOST_PIXELS
    values, inside = frame.pixels(
        round(longest * min(1, frame.aspect)), round(longest / max(1, frame.aspect))
    )
    figure.set_figheight(min(6.5 / frame.aspect + 1.2, 7))
    placing = {"extent": (*frame.across, *frame.down[::-1]), "interpolation": "nearest", "aspect": "auto"}
    if (missing := inside & np.isnan(values)).any():
        panel.imshow(
            missing[..., None] * np.array(matplotlib.colors.to_rgba(_MISSING)), origin="upper", **placing
        )
        key = Patch(color=_MISSING, label="missing")
        panel.legend(handles=[key], loc="upper right", bbox_to_anchor=(1, -0.07), frameon=False)
    shown = panel.imshow(values, cmap="viridis", vmin=low, vmax=high, origin="upper", **placing)
    panel.set_box_aspect(1 / frame.aspect)
    if not np.isnan(picture.limits[0]):
        figure.colorbar(shown, label=picture.units, fraction=0.04, pad=0.02)
    for side, axis, edges in ((panel.xaxis, picture.x, frame.across), (panel.yaxis, picture.y, frame.down)):
        ticks = axis.ticks(min(edges), max(edges), 7, picture.is_geographic)
        side.set_ticks(ticks, list(map(axis.text, ticks)))
        side.set_label_text("" if picture.is_geographic else axis.name)


def _lines(picture: Lines, figure: Figure, panel: Any) -> None:
    x, marker = picture.x, "." if picture.values.shape[1] <= 100 else ""
    lines = [
        panel.plot(x.values, values, color=f"#{colour}", marker=marker, markersize=4, linewidth=1.3)[0]
        for values, colour in zip(picture.values, LINE_COLOURS, strict=False)
    ]
    ticks = x.ticks(x.values.min(), x.values.max(), 5)
    panel.set_xticks(ticks, list(map(x.text, ticks)))
    panel.set(xlabel="" if x.is_time else x.name, ylabel=picture.units)
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
    if any(picture.names):
        # matplotlib would leave out a name that starts with an underscore.
        names = [f" {it}" for it in picture.names]
        figure.legend(lines, names, loc="outside lower center", ncols=4, frameon=False)
