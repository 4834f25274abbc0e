"""The user's cache folder, and temporary folders that do not pile up when their runs are killed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from gridtool.io.atomic import naming
from gridtool.io.lock import Lock, locked

MARK = ".scratch"
# Nothing waits for the lease of a run on another machine to end. Its folder goes once it is this stale.
_ABANDONED_S = 600


def cache_folder() -> Path:
    """It may not exist yet."""
    import platformdirs

    return platformdirs.user_cache_path("gridtool")


@contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A temporary folder. Any with this prefix that a killed run left in `parent` is removed."""
    with TemporaryDirectory(prefix=prefix, dir=parent) as name, locked(Path(name, MARK), name) as own:
        now = own.path.stat().st_mtime  # by the file server's clock
        for old in parent.glob(f"{prefix}*"):
            # A folder without the mark is only just being made, or is not ours.
            with suppress(OSError):
                if not old.samefile(name) and not old.is_symlink():
                    lock = Lock(old / MARK, old)
                    is_stale = now - lock.path.stat().st_mtime > _ABANDONED_S
                    if lock.try_acquire() or (is_stale and not lock.is_held_on_this_machine()):
                        lock.release()
                        shutil.rmtree(old)
        with naming(parent):
            yield Path(name)
