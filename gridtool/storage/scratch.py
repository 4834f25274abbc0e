"""Temporary folders that do not pile up when their runs are killed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from gridtool.storage.atomic import locked, naming

_MARK = ".scratch"


@contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A temporary folder. Any with this prefix that a killed run left in `parent` is removed."""
    for old in parent.glob(f"{prefix}*"):
        with suppress(OSError):
            # A folder without the mark is only just being made, or is not ours.
            if (old / _MARK).exists() and not old.is_symlink():
                with locked(old / _MARK, wait=False):
                    shutil.rmtree(old)
    with TemporaryDirectory(prefix=prefix, dir=parent) as name, locked(Path(name, f"{_MARK}.new")):
        Path(name, f"{_MARK}.new").rename(Path(name, _MARK))
        with naming(parent):
            yield Path(name)
