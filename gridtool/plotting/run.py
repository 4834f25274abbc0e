"""`plot`: open the sources, choose a slice, and draw it."""

import os
import shutil
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gridtool.errors import GridtoolError
from gridtool.extras import require
from gridtool.io.atomic import replacing
from gridtool.io.paths import PathLike, Paths, locate
from gridtool.options import check_least
from gridtool.plotting import terminal
from gridtool.plotting.choosing import picture_of
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.sources import open_sources


@dataclass(frozen=True, repr=False)
class Plot:
    text: str  # the drawing, or with `out`, a line that says what was written
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return self.text


def plot(
    path: Paths,
    variable: str | None = None,
    *,
    out: PathLike | None = None,
    width: int | None = None,
    height: int | None = None,
    color: bool | None = None,
    ref: str | None = None,
    **recipe: Any,
) -> Plot:
    """Draw a map of a variable or a stack's channel, or with `points`, its histories.

    Print the result, which fits in `width` by `height` characters, or pass `out` to write a PNG or SVG file.
    `recipe` takes `convert`'s options for choosing values, such as `sel`. The first slice left is drawn.
    """
    check_least(1, width=width, height=height)
    if out is not None:
        _check_out(Path(out))
    with closing(open_sources(locate(path, ref), Recipe.parse(**recipe))) as dataset:
        picture, notes = picture_of(dataset, variable)
    picture = picture.drawable()
    if out is None:
        size = shutil.get_terminal_size((80, 30))
        screen = terminal.Screen(width or size.columns, height or size.lines, _colours(color))
        return Plot(terminal.draw(picture, screen), (*dataset.notes, *notes))
    from gridtool.plotting import image

    content = image.draw(picture, Path(out).suffix[1:].lower())
    with replacing(Path(out)) as file:
        file.write(content)
    return Plot(f"wrote {out}: {picture.title}, {picture.where}".rstrip(", "), (*dataset.notes, *notes))


def _check_out(out: Path) -> None:
    if out.suffix.lower() not in (".png", ".svg"):
        raise GridtoolError(f"--out {out}: the name must end in .png or .svg")
    if out.is_dir() or not out.parent.is_dir():
        raise GridtoolError(f"--out {out}: name a file in a folder that exists")
    require("matplotlib", f"--out {out}")


def _colours(wanted: bool | None) -> int:
    if wanted is None:
        wanted = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return 0 if not wanted else 2**24 if os.environ.get("COLORTERM") in ("truecolor", "24bit") else 256
