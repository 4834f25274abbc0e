"""Files that hold no records are called what they are."""

import io
import json
import pickle
import random
import tarfile

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError


def tar():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return file.getvalue()


RECORDS = [{"id": n, "text": "words"} for n in range(5000)]
FILES = [
    ("tar archive", tar()),
    ("pickle", pickle.dumps(RECORDS)),
    ("binary data", random.Random(0).randbytes(5000)),
    ("binary data", np.linspace(0, 1, 999, dtype="f4").tobytes()),
]


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a"])
@pytest.mark.parametrize(("kind", "data"), FILES, ids=[kind for kind, _ in FILES])
def test_it_is_named(tmp_path, name, kind, data):
    (path := tmp_path / name).write_bytes(data)
    for command in (gridtool.open_text, gridtool.info, lambda it: gridtool.convert(it, tmp_path / "a.raw")):
        with pytest.raises(GridtoolError, match=kind):
            command(path)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.jsonl", ["[1, 2]"]),
        ("a.json", ["[1, 2]", "[3]"]),
        ("a.json", [json.dumps(RECORDS)] * 2),
        ("a.jsonl", [json.dumps(RECORDS)]),
        ("a.log", ["[2024-01-08] began [1]"] * 5000),
        ("a.txt", ["GRIB and ustar are formats", "<p>"]),
    ],
)
def test_lines_that_look_like_something_else(tmp_path, name, lines):
    (path := tmp_path / name).write_text("\n".join(lines) + "\n")
    with gridtool.open_text(path) as text:
        assert list(text) == lines
