import random

import pytest

import gridtool


@pytest.fixture
def files():
    keys = ["cats/1.bin", "cats/deep/é 2.bin", "dogs/1.bin", "top.bin", *(f"dogs/n{n}" for n in range(40))]
    draw = random.Random(0)
    return dict(
        sorted(({key: draw.randbytes(draw.randrange(1, 900)) for key in keys} | {"cats/0": b""}).items())
    )


@pytest.fixture
def folder(tmp_path, files):
    for key, data in files.items():
        (tmp_path / "in" / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / key).write_bytes(data)
    return tmp_path / "in"


@pytest.fixture
def dest(tmp_path, folder, monkeypatch):
    monkeypatch.setattr("gridtool.packs.layout.SHARD_BYTES", 5000)
    gridtool.pack(folder, tmp_path / "out.pack")
    return tmp_path / "out.pack"
