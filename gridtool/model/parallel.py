"""Fill buffers from arrays on threads, cutting the work along the arrays' own tiles."""

from collections.abc import Iterator, Sequence

from gridtool.model.arrays import Array, Values
from gridtool.model.boxes import Box, within
from gridtool.sizes import MiB

Job = tuple[Array, Box, Values]

# Long enough that cutting a piece and handing it to a thread cost a few percent of reading it.
_PIECE_BYTES = 4 * MiB
# Decoding is slower than copying, so it is worth sharing sooner.
_DECODED_PIECE_BYTES = MiB
_LONGEST_READ_BYTES = 64 * MiB


def pieces_of(array: Array, box: Box, least_bytes: int = 0) -> Iterator[Box]:
    """`box` cut along the array's tiles into pieces that are worth a task each."""
    piece_bytes = _DECODED_PIECE_BYTES if array.is_chunked else _PIECE_BYTES
    together = max(1, max(piece_bytes, least_bytes) // array.tile_cost_bytes)
    return array.tiling.cropped(box).grouped(together).tiles()


def split(jobs: Sequence[Job], workers: int) -> list[Job]:
    pieces: list[Job] = []
    for array, box, out in jobs:
        if not out.size:
            continue
        if array.touched_bytes(box) <= _DECODED_PIECE_BYTES:
            pieces.append((array, box, out))
        else:
            # Raw values go straight to their place, and when cold, a few long reads are a quarter faster.
            least_bytes = sum(job[2].nbytes for job in jobs) // (4 * workers) if array.is_mappable else 0
            own = pieces_of(array, box, min(least_bytes, _LONGEST_READ_BYTES))
            pieces += [(array, piece, out[within(piece, box)]) for piece in own]
    return pieces


def perform(job: Job) -> None:
    array, box, out = job
    array.read_into(box, out)
