"""Seeded synthetic data: a grid, a table, a corpus and a folder of images."""

import filecmp
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path

import numpy as np

from gridtool.benchmark.pictures import write_sample_pictures
from gridtool.benchmark.weather import grid_shape, write_grid
from gridtool.errors import GridtoolError
from gridtool.io.atomic import flush
from gridtool.io.files import walk
from gridtool.io.paths import PathLike, local_path
from gridtool.io.places import size_on_disk
from gridtool.io.scratch import scratch_folder
from gridtool.runtime.threads import Progress, for_each
from gridtool.sizes import format_size, parse_size

_BLOCK_RECORDS = 2000
_MOST_IMAGE_BYTES = 4_000_000


@dataclass(frozen=True)
class SampleFile:
    path: Path
    bytes: int
    written: bool  # False when the same file was already there


def sample(
    dir: PathLike, *, size: int | str = "100MB", seed: int = 0, progress: Progress | None = None
) -> list[SampleFile]:
    """Write `grid.nc`, `table.csv`, `corpus.jsonl` and `images/`, about `size` bytes in all, into `dir`.

    The grid holds `size` bytes of values, which compress to half (less when the grid is coarse).
    Each text file takes a quarter, and the images a fortieth, up to 4 MB. No existing file is replaced.
    """
    nbytes = parse_size(size)
    if seed < 0:
        raise GridtoolError(f"--seed must not be negative, but is {seed}")
    report = progress or (lambda done, total: None)

    def share(first: int, quarters: int) -> Progress:
        return lambda done, total: report(first * total + quarters * done, 4 * total)

    writers: dict[str, Callable[[Path], None]] = {
        "grid.nc": lambda path: write_grid(path, grid_shape(nbytes), seed, share(0, 2)),
        "table.csv": lambda path: _write_lines(path, _table(seed), nbytes // 4, share(2, 1)),
        "corpus.jsonl": lambda path: _write_lines(path, _corpus(seed), nbytes // 4, share(3, 1)),
        "images": lambda path: write_sample_pictures(path, min(nbytes // 40, _MOST_IMAGE_BYTES), seed),
    }
    folder = local_path(dir)
    folder.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder, ".gridtool-sample-") as staging:
        # On a full disk, the NetCDF library would report that permission is denied.
        if nbytes > (free := shutil.disk_usage(folder).free):
            raise GridtoolError(
                f"{folder} needs about {format_size(nbytes)}, and {format_size(free)} is free; lower --size"
            )
        for name, write in writers.items():
            try:
                write(staging / name)
            except RuntimeError as error:  # from HDF5
                raise GridtoolError(f"{folder / name} could not be written: {error}") from None
            _refuse_to_replace(folder / name, staging / name)
        return [_publish(staging / name, folder / name) for name in writers]


def _refuse_to_replace(path: Path, staged: Path) -> None:
    if not os.path.lexists(path):
        return
    theirs, ours = (
        [it.relative_to(root) for it in walk(root) if it.name != ".DS_Store"] for root in (path, staged)
    )
    if theirs != ours or not all(
        (path / it).is_file() and filecmp.cmp(path / it, staged / it, shallow=False) for it in ours
    ):
        raise GridtoolError(f"{path}: exists and is not this sample; remove it or choose another folder")


def _publish(staged: Path, path: Path) -> SampleFile:
    if written := not os.path.lexists(path):
        for_each(flush, list(walk(staged)), workers=8)
        try:
            staged.rename(path)
        except OSError:  # another run may have just put its own there
            if not path.exists():
                raise
            _refuse_to_replace(path, staged)
    return SampleFile(path, size_on_disk(path), written)


def _write_lines(path: Path, blocks: Iterator[bytes], nbytes: int, progress: Progress) -> None:
    """Write whole lines until there are `nbytes`, and in any case a header and a record."""
    nbytes = max(nbytes, 100)
    with path.open("wb") as file:
        while (missing := nbytes - file.tell()) > 0:
            block = next(blocks)
            file.write(block[: block.find(b"\n", missing - 1) + 1 or None])
            progress(min(file.tell(), nbytes), nbytes)


def _table(seed: int) -> Iterator[bytes]:
    """Observations from scattered places. Every column is a number, so the first one's name is the label."""
    random = np.random.default_rng([seed, *b"table"])
    yield b"synthetic_id,latitude,longitude,t2m,msl,u10,v10,rain\n"
    for first in count(0, _BLOCK_RECORDS):
        height, around = random.uniform(-1, 1, (2, _BLOCK_RECORDS))
        noise = random.standard_normal((5, _BLOCK_RECORDS))
        columns = (
            np.arange(first, first + _BLOCK_RECORDS),
            np.degrees(np.arcsin(height)),
            180 + 180 * around,
            300 - 50 * height**2 + 5 * noise[0],
            101000 + 1000 * noise[1],
            5 * noise[2],
            4.5 * noise[3],
            np.maximum(0, 4 * noise[4] - 3),
        )
        values = np.column_stack(columns).ravel().tolist()
        yield b"%d,%.3f,%.3f,%.2f,%.0f,%.2f,%.2f,%.1f\n" * _BLOCK_RECORDS % tuple(values)


def _corpus(seed: int) -> Iterator[bytes]:
    """Documents of made-up words, with Zipf's frequencies and a long tail of lengths."""
    random = np.random.default_rng([seed, *b"corpus"])
    syllables = [consonant + vowel for consonant, vowel in product("tnsrlk", "aeioé")]
    words = ["".join(parts).encode() for n in (1, 2, 3) for parts in product(syllables, repeat=n)]
    vocabulary = np.array(words, dtype=object)
    for first in count(0, _BLOCK_RECORDS):
        ends = np.cumsum(1 + random.lognormal(4, 0.8, _BLOCK_RECORDS).astype(int))
        ranks = (len(words) ** random.random(ends[-1])).astype(int) - 1
        yield b"".join(
            b'{"id": %d, "source": "synthetic", "text": "%b."}\n' % (number, b" ".join(text.tolist()))
            for number, text in enumerate(np.split(vocabulary[ranks], ends[:-1]), first)
        )
