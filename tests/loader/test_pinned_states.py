"""States of version 2 keep fitting their datasets. Running this module printed them."""

import json
import shutil
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import gridtool

RELEASED = Path(__file__).parents[1] / "released"


def loaders(scratch):
    folder = shutil.copytree(RELEASED / "0.1.0", Path(scratch, "copy"))
    grid, rows = gridtool.open_grid(folder / "appended-v3.zarr"), np.arange(30, dtype="<i8")
    datasets = {
        "array": rows,
        "columns": {"x": rows, "y": (rows.tolist(), range(30))},
        "other class": deque(zip(rows, map(str, rows), strict=True)),
        "text": gridtool.open_text([folder / "corpus.jsonl", folder / "notes.txt"]),
        "pack": gridtool.open_pack(folder / "files.pack"),
        "variable": grid["t2m"],
        "windows": grid.windows(["t2m", "msl"], 2),
    }
    return {name: gridtool.Loader(it, shuffle=True, seed=7) for name, it in datasets.items()}


def test_pinned_states_load_and_are_still_written(tmp_path):
    saved = json.loads((RELEASED / "loader-state-2/states.json").read_text())
    for name, loader in loaders(tmp_path).items():
        loader.load_state_dict(saved[name])
        assert loader.state_dict() == saved[name]
        assert len(list(loader)) == len(loader) - 1


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        states = {
            name: it.state_dict() | {"epoch": 2, "position": 1} for name, it in loaders(scratch).items()
        }
    print(json.dumps(states))
