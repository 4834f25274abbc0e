"""Seeded synthetic pictures, in a subfolder for each class."""

import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gridtool.packs.layout import Size

CLASSES = ("checks", "rings", "stripes")
_SAMPLE_SIZE = (48, 36)


def picture(number: int, size: Size, seed: int) -> NDArray[np.uint8]:
    """Two colours in the pattern of class `number % 3`, with grain."""
    random = np.random.default_rng([seed, number, *b"picture"])
    y, x = np.mgrid[: size[1], : size[0]].astype(np.float32) * np.float32(random.uniform(15, 40) / size[0])
    a, b = random.uniform(0.3, 1, 2).tolist()
    patterns = (np.sin(a * x) * np.sin(b * y), np.sin(np.hypot(x - 9 * a, y - 9 * b)), np.sin(a * x + b * y))
    colours = random.uniform(70, 170, 3) + patterns[number % 3][..., None] * random.uniform(-60, 60, 3)
    return np.asarray(colours + random.integers(-9, 10, (*x.shape, 1)), np.uint8)


def write_sample_pictures(folder: Path, nbytes: int, seed: int) -> None:
    """Write PNG files until there are `nbytes`, and in any case one of each class."""
    number = 0
    while nbytes > 0 or number < len(CLASSES):
        nbytes -= picture_path(folder, number, ".png").write_bytes(_png(picture(number, _SAMPLE_SIZE, seed)))
        number += 1


def picture_path(folder: Path, number: int, suffix: str) -> Path:
    (folder / CLASSES[number % 3]).mkdir(parents=True, exist_ok=True)
    return folder / CLASSES[number % 3] / f"synthetic-{number:05}{suffix}"


def _png(pixels: NDArray[np.uint8]) -> bytes:
    """Written by hand, since `sample` must work without the images extra."""
    height, width, _ = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with its filter: none
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes(), 1), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
