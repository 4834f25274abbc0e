"""What a file's first bytes say that it is."""

import re

HEAD_BYTES = 4096
CLASSIC_NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
HDF5 = b"\x89HDF\r\n\x1a\n"
# A page follows the signature or, if there are no rows, the footer. Both begin alike.
PARQUET_START = b"PAR1\x15"
# By which a store shows where nothing can be listed. gridtool's own comes first.
STORE_MARKERS = ("gridtool.json", "zarr.json", ".zmetadata", ".zgroup", ".zarray")
_NETCDF = b"|".join(map(re.escape, (HDF5, *CLASSIC_NETCDF)))

# None of these may match the start of a text.
_BINARY = {
    rb"\x1f\x8b": "compressed with gzip; unpack it first with `gzip -dk`",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first with `zstd -d`",
    rb"BZh[1-9]1AY&SY": "compressed with bzip2; unpack it first with `bzip2 -dk`",
    rb"\xfd7zXZ\x00": "compressed with xz; unpack it first with `xz -dk`",
    rb"\x04\x22\x4d\x18": "compressed with lz4; unpack it first with `lz4 -d`",
    rb"PK(\x03\x04|\x05\x06)": "a zip archive or a workbook; unpack it, or save it as text, first",
    rb".{257}ustar(\x00|  \x00)": "a tar archive; unpack it first with `tar -xf`",
    rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07": "a 7z or RAR archive; unpack it first",
    rb"\xd0\xcf\x11\xe0": "an Office document; save it as text first",
    PARQUET_START: "Parquet, not text; `gridtool convert` reads it",
    rb"ARROW1\x00": "an Arrow file, not text",
    rb"SQLite format 3\x00": "an SQLite database, not text",
    rb"\x93NUMPY": "a NumPy array, not text",
    rb"\x80[\x04\x05]\x95|\x80[\x02\x03][]}(c]": "a Python pickle, not text",
    rb"%PDF-\d\.\d": "a PDF document, not text",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\x00|MM\x00\*": "an image; `gridtool pack` takes a folder of them",
    rb"GRIB...[\x01\x02]": "GRIB, not text; `gridtool convert` reads it",
    rb"\x0e\x03\x13\x01": "HDF4; convert it with h4tonccf first",
    _NETCDF: "NetCDF or HDF5, not text; `gridtool convert` reads it",
}
# These may begin a file of lines too, so they only explain why a file is not something else.
_TEXTUAL = {
    rb"<": "a web page, perhaps from a failed download",
    rb"version https://git-lfs": "a Git LFS pointer; run git lfs pull",
    rb'(\xef\xbb\xbf)?\s*\[(\s*[{["]|[-\d.\s]+,)': "a JSON array, which `gridtool rows` reads",
}
# Without those that delimit fields, ring a terminal's bell or colour a log.
_CONTROLS = re.compile(rb"[\x00\x02-\x06\x0e-\x1a]")


def binary_kind(head: bytes) -> str | None:
    """What the file is, and what to do about it, if it is of a known kind that is never text."""
    return _first_match(_BINARY, head)


def likely_kind(head: bytes) -> str | None:
    return _first_match(_BINARY | _TEXTUAL, head) or ("binary data" if looks_binary(head) else None)


def looks_binary(head: bytes) -> bool:
    """Whether it has more control characters than damage would put into a text of one-byte units."""
    controls = len(_CONTROLS.findall(head))
    is_utf8 = "\ufffd" not in head.decode(errors="replace")[:-1]
    return controls >= max(4, len(head) * (0.3 if is_utf8 else 0.01))


def _first_match(kinds: dict[bytes, str], head: bytes) -> str | None:
    return next((kind for signature, kind in kinds.items() if re.match(signature, head, re.DOTALL)), None)
