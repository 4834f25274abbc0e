"""Fill buffers from arrays on threads, cutting the work along the arrays' own tiles."""

import math
from collections.abc import Iterable

from gridtool.model.arrays import Array, Values, cell_bytes
from gridtool.model.boxes import Box, within
from gridtool.sizes import MiB
from gridtool.storage.threads import thread_map

Job = tuple[Array, Box, Values]

# Handing a piece to a thread costs about 30 microseconds; this many bytes take ten times as long.
_PIECE_BYTES = 4 * MiB


def fill(jobs: Iterable[Job], workers: int | None) -> None:
    pieces = [piece for job in jobs if job[2].size for piece in _pieces(*job)]
    for _ in thread_map(_read, pieces, workers if len(pieces) > 1 else 1):
        pass


def _pieces(array: Array, box: Box, out: Values) -> list[Job]:
    tiles = array.tiling.cropped(box)
    tile_bytes = math.prod(array.tiling.largest) * cell_bytes(array.dtype)
    grouped = tiles.grouped(max(1, _PIECE_BYTES // tile_bytes))
    return [(array, piece, out[within(piece, box)]) for piece in grouped.tiles()]


def _read(job: Job) -> None:
    array, box, out = job
    array.read_into(box, out)
