"""Keep appends and overwrites out while parity is made or used."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gridtool.io.atomic import naming
from gridtool.io.guard import sole_writer
from gridtool.io.lock import Lock


@contextmanager
def without_writers(dataset: Path) -> Iterator[Lock | None]:
    """Takes the lock of `staging_for`, but leaves an interrupted run's work for it to resume."""
    place = dataset.resolve()
    if not os.access(place.parent, os.W_OK):
        yield None  # nothing of this user's can be written there
        return
    with sole_writer(place, dataset) as lock, naming(dataset):
        yield lock
