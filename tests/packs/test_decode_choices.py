import io
import pickle

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image, ImageOps

import gridtool
from gridtool import GridtoolError
from gridtool.benchmark.pictures import picture
from gridtool.packs import quick_jpeg
from gridtool.packs.decoders import decoder

DEEP = np.random.default_rng(0).integers(0, 2**16, (6, 10, 3), np.uint16)
MASK = (DEEP[..., 0] % 4).astype(np.uint8)
PHOTO = Image.fromarray(picture(0, (200, 150), 0))


def saved(image, kind, orientation=1, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    image.save(file, kind, exif=exif, **options)
    return file.getvalue()


def packed(tmp_path, files, **options):
    (tmp_path / "files").mkdir()
    for name, data in files.items():
        (tmp_path / "files" / name).write_bytes(data)
    return gridtool.pack(tmp_path / "files", tmp_path / "p", **options).path


def test_text_json_and_a_function(tmp_path):
    path = packed(tmp_path, {"a": '{"é": 1}\r\n'.encode(), "b": b"\xe9"})
    for decode, expected in (("text", '{"é": 1}\r\n'), ("json", {"é": 1}), (len, 11)):
        pack = pickle.loads(pickle.dumps(gridtool.open_pack(path, decode=decode)))
        assert pack[0]["data"] == pack.take([0])[0]["data"] == expected
    for decode in ("text", "json"):
        with pytest.raises(GridtoolError, match=r"b in .* is not"):
            gridtool.open_pack(path, decode=decode)[1]
    with pytest.raises(ValueError, match="while decoding b in"):
        gridtool.open_pack(path, decode=int)[1]


def test_pixels_are_the_stored_values():
    palette, grey = Image.fromarray(MASK), DEEP[..., 0].copy()
    palette.putpalette([9, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    planes = np.moveaxis(DEEP, -1, 0).copy()
    cases = [
        *((saved(palette, kind), MASK) for kind in ("PNG", "GIF", "TIFF", "BMP")),
        *((saved(Image.fromarray(grey), kind), grey) for kind in ("PNG", "TIFF", "JPEG2000")),
        *((saved(Image.fromarray(MASK > 1), kind), MASK // 2) for kind in ("PNG", "TIFF", "BMP")),
        (saved(palette, "PNG", 6), np.rot90(MASK, -1)),
        (b"P5 10 6 3 " + MASK.tobytes(), MASK),
        (b"P5 10 6 4095 " + (grey >> 4).astype(">u2").tobytes(), grey >> 4),
        (imagecodecs.png_encode(DEEP), DEEP),
        (imagecodecs.tiff_encode(DEEP, photometric="rgb"), DEEP),
        (imagecodecs.tiff_encode(planes, photometric="rgb", planarconfig="separate"), DEEP),
        (imagecodecs.tiff_encode(MASK, photometric="miniswhite"), MASK),
    ]
    for number, (data, expected) in enumerate(cases):
        found = decoder("pixels")(data, "a")
        assert np.array_equal(found, expected) and found.dtype == expected.dtype, number
        assert found.flags.writeable


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colours_are_turned_as_images_are(orientation):
    small = saved(Image.fromarray(MASK), "PNG", orientation)
    start = small.index(b"eXIf") - 4
    exif = small[start : start + 12 + int.from_bytes(small[start : start + 4])]
    deep = bytes(imagecodecs.png_encode(DEEP))
    found = decoder("pixels")(deep[:33] + exif + deep[33:], "a")
    assert np.array_equal(found[..., 0] % 4, ImageOps.exif_transpose(Image.open(io.BytesIO(small))))


def test_a_mask_is_resized_by_nearest(tmp_path):
    mask = Image.fromarray(MASK * 80)
    pack = gridtool.open_pack(packed(tmp_path, {"a": saved(mask, "PNG")}), decode="pixels", resize="8x12")
    batch = next(iter(gridtool.Loader(pack, batch_size=1)))
    assert np.array_equal(batch["data"], [mask.resize((8, 12), Image.Resampling.NEAREST)])


def test_resized_jpegs_are_as_pillow_gives_them():
    files = [saved(PHOTO.convert(mode), "JPEG") for mode in ("RGB", "L", "CMYK")]
    files += [saved(PHOTO, "JPEG", **it) for it in ({"progressive": True}, {"keep_rgb": True})]
    files.append(files[0].replace(b"\xff\xda", b"junk\xff\xda"))
    for data in files:
        expected = Image.open(io.BytesIO(data)).convert("RGB").resize((120, 90), Image.Resampling.BILINEAR)
        assert np.abs(decoder("image", (120, 90))(data, "a").astype(int) - expected).max() <= 1
        with pytest.raises(GridtoolError, match="a is not a readable image"):
            decoder("image", (120, 90))(data[:-200], "a")


def test_a_pack_resized_by_pillow_alone_still_matches_its_folder(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(quick_jpeg, "_libraries", lambda: None)
        path = packed(tmp_path, {"a.jpg": saved(PHOTO, "JPEG")}, resize="64x64")
    assert gridtool.verify(path, against=tmp_path / "files").ok
    assert gridtool.pack(tmp_path / "files", path, resize="64x64").path == path
    (tmp_path / "files" / "a.jpg").write_bytes(saved(PHOTO, "JPEG", quality=74))
    assert not gridtool.verify(path, against=tmp_path / "files").ok


def scan(values, bits, syntax, frame):
    dataset, file = pydicom.Dataset(), io.BytesIO()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dataset.set_pixel_data(values, "RGB" if values.ndim == 3 else "MONOCHROME2", bits)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(frame)])
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


@pytest.mark.parametrize(
    ("values", "bits"),
    [(DEEP[..., 0].copy(), 16), (DEEP[..., 0].astype("i2") >> 4, 12), (DEEP.astype("u1"), 8), (DEEP, 16)],
)
def test_lossless_dicom(values, bits):
    raw = values.astype(f"u{values.itemsize}") & (2**bits - 1)
    frames = {
        pydicom.uid.JPEGLosslessSV1: imagecodecs.jpeg8_encode(raw, lossless=True, bitspersample=bits),
        pydicom.uid.JPEGLSLossless: imagecodecs.jpegls_encode(values.view(raw.dtype)),
    }
    for syntax, frame in frames.items():
        found = decoder("dicom")(scan(values, bits, syntax, frame), "a").pixels
        assert np.array_equal(found, values) and found.dtype == values.dtype
        with pytest.raises(GridtoolError, match="cut short"):
            decoder("dicom")(scan(values, bits, syntax, frame[:-20]), "a")


def test_dicom_from_other_encoders():
    def pixels(name):
        with open(pydicom.data.get_testdata_file(name, download=False), "rb") as file:
            return decoder("dicom")(file.read(), name).pixels

    assert np.array_equal(pixels("MR_small_jpeg_ls_lossless.dcm"), pixels("MR_small.dcm"))
    assert np.array_equal(pixels("SC_rgb_jpeg_gdcm.dcm"), pixels("SC_rgb_rle.dcm"))
    for name in ("SC_rgb_jls_lossy_line.dcm", "SC_rgb_jls_lossy_sample.dcm"):
        assert np.abs(pixels(name).astype(int) - pixels("SC_rgb_rle.dcm")).max() <= 2
