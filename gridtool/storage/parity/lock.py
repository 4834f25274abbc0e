"""Keep appends and overwrites out while parity is made or used."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.storage.atomic import locked, naming
from gridtool.storage.staging import staging_folder


@contextmanager
def without_writers(dataset: Path) -> Iterator[None]:
    """Takes the lock of `staging_for`, but leaves an interrupted run's work for it to resume."""
    home = staging_folder(dataset.resolve())
    if not (os.access(home.parent, os.W_OK) or home.exists()):
        yield  # no run of this user's can start there
        return
    home.mkdir(exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(home / "lock", wait=False))
        except (BlockingIOError, FileNotFoundError):
            raise GridtoolError(f"{dataset} is being written by another gridtool run") from None
        try:
            with naming(dataset):
                yield
        finally:
            (home / "lock").unlink()
            with suppress(OSError):
                home.rmdir()
