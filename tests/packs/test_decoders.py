import json
import struct
import sys

import numpy as np
import pydicom
import pytest
from PIL import Image

import gridtool
from gridtool import DamageError, GridtoolError

UPRIGHT = (
    np.array([[[250, 0, 0], [0, 250, 0]], [[0, 0, 250], [250, 250, 0]]], np.uint8).repeat(64, 0).repeat(96, 1)
)
# How a camera stores the picture under each EXIF orientation.
STORED = [
    UPRIGHT,
    UPRIGHT[:, ::-1],
    UPRIGHT[::-1, ::-1],
    UPRIGHT[::-1],
    UPRIGHT.swapaxes(0, 1),
    np.rot90(UPRIGHT),
    UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    np.rot90(UPRIGHT, -1),
]


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images").mkdir()
    return tmp_path / "images"


def packed(images, name="p", **options):
    return gridtool.pack(images, images.with_name(name), **options).path


def near(found, expected):
    return found.shape == expected.shape and np.abs(found.astype(int) - expected).mean() < 8


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_orientation_is_applied_with_and_without_resizing(images, suffix):
    for orientation, pixels in enumerate(STORED, 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(pixels).save(images / f"{orientation}.{suffix}", exif=exif)
    whole = gridtool.open_pack(packed(images), decode="image")
    assert [near(it["data"], UPRIGHT) for it in whole] == [True] * 8
    resized = gridtool.open_pack(packed(images, "r", resize="96x32"))
    batch = resized.take(range(8))
    assert [near(pixels, UPRIGHT[::4, ::2]) for pixels in batch["data"]] == [True] * 8
    assert (batch["key"], batch["label"].tolist()) == (list(whole.keys()), [-1] * 8)
    late = gridtool.open_pack(whole.path, decode="image", resize=(96, 32))
    assert np.array_equal(late.take(range(8))["data"], batch["data"])
    assert np.array_equal([it["data"] for it in resized.__getitems__(range(8))], batch["data"])


def test_every_mode_gives_rgb(images):
    colour, grey = Image.fromarray(UPRIGHT), UPRIGHT[..., 0]
    colour.convert("CMYK").save(images / "colour-cmyk.jpg")
    colour.convert("RGBA").save(images / "colour-alpha.png")
    colour.quantize().save(images / "colour-palette.gif")
    colour.quantize().save(images / "colour-palette.png", transparency=bytes([9, 99]))
    Image.fromarray(grey).save(images / "grey.jpg")
    Image.fromarray(grey.astype(np.uint16) * 257 // 2).save(images / "half-16.png")
    expected = {"colo": UPRIGHT, "grey": np.dstack([grey] * 3), "half": np.dstack([grey // 2] * 3)}
    for sample in gridtool.open_pack(packed(images), decode="image"):
        assert near(sample["data"], expected[sample["key"][:4]]), sample["key"]
        assert sample["data"].dtype == np.uint8 and sample["data"].flags.writeable


def test_an_unreadable_image_is_named(images):
    Image.fromarray(UPRIGHT).save(images / "cut.jpg")
    (images / "cut.jpg").write_bytes((images / "cut.jpg").read_bytes()[:-300])
    with pytest.raises(GridtoolError, match=r"cut\.jpg is not a readable image"):
        packed(images, resize="8x8")
    for decode in ("image", "dicom"):
        with pytest.raises(GridtoolError, match=r"cut\.jpg in .* is not a"):
            gridtool.open_pack(packed(images), decode=decode).take([0, 0])


def test_damaged_pixels_raise(images):
    Image.fromarray(UPRIGHT).save(images / "a.png")
    pack = gridtool.open_pack(packed(images, resize="8x8"))
    (pack.path / "shard-00000.bin").write_bytes(bytes(8 * 8 * 3))
    with pytest.raises(DamageError, match=r"a\.png"):
        pack.take([0])


def test_dicom_gives_pixels_and_plain_metadata(images):
    pixels, scan = np.arange(-6, 6, dtype=np.int16).reshape(3, 4), pydicom.Dataset()
    scan.SOPClassUID, scan.PatientName, scan.PixelSpacing = pydicom.uid.CTImageStorage, "Test^A", [0.5, 0.25]
    scan.set_pixel_data(pixels, "MONOCHROME2", 16)
    scan.save_as(images / "a.dcm", enforce_file_format=True)
    sample = gridtool.open_pack(packed(images), decode="dicom")[0]
    assert np.array_equal(sample["data"], pixels)
    metadata = json.loads(json.dumps(sample["metadata"]))
    assert (metadata["PatientName"], metadata["PixelSpacing"], metadata["Rows"]) == ("Test^A", [0.5, 0.25], 3)
    assert "PixelData" not in metadata


def test_a_missing_extra_gives_the_install_command(dest, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(GridtoolError, match=r"the extra 'images'; pip install .*pillow"):
        gridtool.open_pack(dest, decode="image")


def test_a_loader_batches_resized_pixels_with_their_keys(images):
    for shade in range(5):
        Image.new("L", (20, 30), shade).save(images / f"{shade}.png")
    batches = list(
        gridtool.Loader(gridtool.open_pack(packed(images, resize="4x2")), batch_size=3, shuffle=True)
    )
    found = {key: data.tolist() for it in batches for key, data in zip(it["key"], it["data"], strict=True)}
    assert found == {f"{shade}.png": np.full((2, 4, 3), shade).tolist() for shade in range(5)}


def test_garbled_exif_does_not_stop_a_sound_picture(images, tmp_path):
    tags = [(0x112, 3, 1, b"\6\0\0\0"), (0x11A, 2, 3, b"72\0\0")]  # the resolution is mistyped as text
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + b"".join(struct.pack("<HHI4s", *it) for it in tags) + bytes(4)
    Image.new("RGB", (20, 10)).save(tmp_path / "images" / "a.jpg", exif=exif)
    Image.new("RGB", (20, 10)).save(tmp_path / "images" / "b.png", exif=b"Exif\0\0junk junk")
    gridtool.pack(tmp_path / "images", tmp_path / "a.pack")
    pack = gridtool.open_pack(tmp_path / "a.pack", decode="image")
    assert [pack[n]["data"].shape for n in range(2)] == [(20, 10, 3), (10, 20, 3)]
