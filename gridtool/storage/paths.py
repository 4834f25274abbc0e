"""From what users type to the files they mean."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from gridtool.errors import GridtoolError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def expand(paths: Paths) -> list[Path]:
    """The paths in the order given, each glob replaced by its matches, with `part2` before `part10`."""
    found: list[Path] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        text = os.path.expanduser(given)
        matches = [text] if os.path.exists(text) else glob.glob(text, recursive=True)
        if not matches:
            cause = "matches no file" if glob.has_magic(text) else "no such file or folder"
            raise GridtoolError(f"{text}: {cause}")
        found += map(Path, sorted(matches, key=_natural_order))
    if not found:
        raise GridtoolError("no source was given")
    return found


def _natural_order(text: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text
