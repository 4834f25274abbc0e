"""Open files and stores as one dataset."""

from collections.abc import Sequence
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.formats.detect import open_path
from gridtool.grid.choose import all_names, check_known, keep
from gridtool.model.dataset import Dataset


def open_sources(paths: Sequence[Path], vars: Sequence[str] = ()) -> Dataset:
    if len(paths) > 1:
        raise GridtoolError(f"{paths[1]}: give one source at a time")
    dataset = open_path(paths[0])
    check_known("--vars", vars, all_names(dataset), dataset.name)
    return keep(dataset, vars) if vars else dataset
