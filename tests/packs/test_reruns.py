"""Work that `pack` does only once."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import gridtool
from gridtool import GridtoolError
from gridtool.io.containers import archive
from gridtool.packs import listing


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos/cats").mkdir(parents=True)
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (5, 4, 4, 3), np.uint8)):
        Image.fromarray(pixels).save(folder / f"{number}.png")
    (folder / "2.png").write_bytes(b"cut")
    (folder / ".hidden").touch()
    return folder.parent


def calls_of(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or real(*given))
    return calls


def test_a_rerun_reports_the_same_without_unpacking(photos, tmp_path, monkeypatch):
    tar, dest = shutil.make_archive(photos, "gztar", photos), tmp_path / "a.pack"
    first = gridtool.pack(tar, dest, skip_bad=True)
    unpacked = calls_of(monkeypatch, archive, "decompressed")
    assert gridtool.pack(tar, dest, skip_bad=True) == replace(first, status="up to date")
    assert first.bad and first.skipped and not unpacked


@pytest.mark.parametrize("change", ["source", "options", "pack"])
def test_a_rerun_notices_a_change(photos, tmp_path, change):
    tar, dest = shutil.make_archive(photos, "gztar", photos), tmp_path / "a.pack"
    gridtool.pack(tar, dest)
    if change == "source":
        (photos / "cats/2.png").write_bytes(b"CUT")
        shutil.make_archive(photos, "gztar", photos)
    elif change == "pack":
        next(dest.glob("shard*")).write_bytes(b"")
    with pytest.raises(GridtoolError, match="--overwrite"):
        gridtool.pack(tar, dest, skip_bad=change == "options")


def test_skip_bad_decodes_each_image_once(photos, tmp_path, monkeypatch):
    decoded = calls_of(monkeypatch, listing, "decode_image")
    for _ in range(2):
        gridtool.pack(photos, tmp_path / "a.pack", resize=4, skip_bad=True)
    assert len(decoded) == 5
    samples = list(gridtool.open_pack(tmp_path / "a.pack"))
    assert [it["key"] for it in samples] == [f"cats/{n}.png" for n in (0, 1, 3, 4)]
    assert all(np.array_equal(it["data"], Image.open(photos / it["key"])) for it in samples)
