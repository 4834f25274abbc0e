"""Fill buffers from arrays on threads, cutting the work along the arrays' own tiles."""

import math
from collections.abc import Iterable, Iterator

from gridtool.model.arrays import Array, Values, cell_bytes
from gridtool.model.boxes import Box, within
from gridtool.sizes import MiB
from gridtool.storage.threads import for_each

Job = tuple[Array, Box, Values]

# Handing a piece to a thread costs about 30 microseconds; this many bytes take ten times as long.
_PIECE_BYTES = 4 * MiB


def fill(jobs: Iterable[Job], workers: int | None) -> None:
    pieces = [
        (array, piece, out[within(piece, box)]) for array, box, out in jobs for piece in pieces_of(array, box)
    ]
    for_each(_read, pieces, workers)


def pieces_of(array: Array, box: Box) -> Iterator[Box]:
    """`box` cut along the array's tiles into pieces that are worth a task each."""
    tile_bytes = math.prod(array.tiling.largest) * cell_bytes(array.dtype)
    return array.tiling.cropped(box).grouped(max(1, _PIECE_BYTES // tile_bytes)).tiles()


def _read(job: Job) -> None:
    array, box, out = job
    array.read_into(box, out)
