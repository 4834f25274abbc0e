"""Plan how values get from the source's tiles to the target's parts within a memory budget.

Pure arithmetic. Where parts line up with the source's tiles, each task reads its part slab by slab. Where
they cut across, as series do across maps, that would decode every tile many times. Then a region of whole
parts is staged first, in memory or in a spill file, and its parts are written from there.
"""

import math
import operator
from dataclasses import dataclass, replace
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from gridtool.formats.chunked import HUGE_BYTES
from gridtool.formats.sink import ROW_BYTES
from gridtool.model.arrays import TEXT, Array
from gridtool.model.boxes import Box, Shape, Tiling, ceil_div, grow, whole, with_span
from gridtool.model.layout import Layout
from gridtool.sizes import MiB

Stage = Literal["none", "memory", "spill"]

# Large enough to hide Python's overhead, small enough to stay in the processor's cache.
_SLAB_BYTES = 4 * MiB
# A spill is cut by both slabs and blocks, so larger ones mean fewer, longer transfers.
_SPILL_SLAB_BYTES = 16 * MiB
# How often, on average, a source tile may be decoded along one axis.
_TOLERATED_DECODES = 1.2
# The step before a region is decoded twice, so where memory allows, a region is this many tiles long.
_TILES_A_LOOK_BACK = 6
# What pcodec works in while it compresses a page of 8-byte numbers.
_PCODEC_BYTES = 8 * MiB


@runtime_checkable
class _DecodesInPlace(Protocol):
    def bytes_to_fill(self, cells: int, *buffers: Shape) -> int: ...


@dataclass(frozen=True)
class Route:
    """How one variable travels."""

    source: Array
    layout: Layout
    stage: Stage
    region: Shape  # whole parts that are staged together
    slab: Shape  # whole chunks of a part that are read together
    block_tiles: int  # source tiles that are read together to fill the stage
    workers: int
    part_copies: int = 0  # that each worker holds, of a part that may not compress at all
    looks_back: bool = False  # each slab comes with the step before it

    def regions(self) -> Tiling:
        return Tiling.regular(whole(self.source.shape), self.region)

    def parts(self, region: Box) -> Tiling:
        return Tiling.regular(region, self.layout.part)

    def slabs(self, region: Box) -> Tiling:
        starts = [
            [at for start in starts for at in range(start, min(start + part, span.stop), slab)]
            for starts, span, part, slab in zip(
                self.parts(region).starts, region, self.layout.part, self.slab, strict=True
            )
        ]
        return Tiling(tuple(starts), tuple(span.stop for span in region))

    def staged(self, region: Box) -> Box:
        """With the step before it, so that no slab has to decode the tiles of that step for itself."""
        if not (self.looks_back and region[0].start):
            return region
        return with_span(region, 0, region[0].start - 1, region[0].stop)

    @property
    def shared_steps(self) -> int:
        """How many steps may wait between the part that they end and the next, which looks back at them."""
        is_in_line = all(map(operator.ge, self.layout.part[1:], self.source.shape[1:]))
        is_by_step = self.looks_back and self.stage == "none" and self.slab[0] == 1
        return self.workers + 1 if is_by_step and is_in_line else 0

    @property
    def stage_shape(self) -> Shape:
        return (self.region[0] + 1, *self.region[1:]) if self.looks_back else self.region

    def blocks(self, region: Box) -> Tiling:
        return self.source.tiling.cropped(region).grouped(self.block_tiles)

    def nbytes(self, shape: Shape) -> int:
        """The bytes in a box of `shape`, as far as the variable reaches."""
        return math.prod(map(min, shape, self.source.shape)) * self.source.cell_bytes

    @property
    def spill_bytes(self) -> int:
        return self.nbytes(self.stage_shape) if self.stage == "spill" else 0

    @property
    def peak_bytes(self) -> int:
        each = self.part_copies * self.nbytes(self.layout.part) + self._earlier_bytes
        shared = self.shared_steps * self.nbytes((1, *self.layout.part[1:]))
        return self._moving_bytes + self.workers * each + shared

    @property
    def _earlier_bytes(self) -> int:
        """The step before a slab, the one before that until it is freed, and those kept for later slabs."""
        if not self.looks_back or self.slab[0] >= self.source.shape[0]:
            return 0
        kept = self.nbytes((1, *self.layout.part[1:])) if self.slab[0] < self.layout.part[0] else 0
        return kept + 2 * self.nbytes((1, *self.slab[1:]))

    @property
    def _moving_bytes(self) -> int:
        slab = self.nbytes(self.slab)
        block = min(self.block_tiles * self.nbytes(self.source.tiling.largest), self.nbytes(self.region))
        if self.stage == "none":
            reading = self._reading_bytes(slab, self.slab, self.layout.part)
            return self.workers * (slab + _in_turn(reading, self._writing_bytes(self.slab)))
        if self.stage == "memory":
            each = _in_turn(self._reading_bytes(block, self.region), self._writing_bytes(self.region))
            return self.nbytes(self.stage_shape) + self.workers * each
        return self.workers * (block + slab + self._reading_bytes(block) + self._writing_bytes(self.slab))

    def _reading_bytes(self, nbytes: int, *buffers: Shape) -> int:
        source, cells = self.source, nbytes // self.source.cell_bytes
        if buffers and source.tile_bytes >= HUGE_BYTES and isinstance(source, _DecodesInPlace):
            return source.bytes_to_fill(cells, *buffers)
        return source.working_bytes(cells)

    def _writing_bytes(self, buffer: Shape) -> int:
        """For chunks that are cut from a buffer of this shape. They may not compress at all."""
        chunks, shape = self.layout.chunks, self.source.shape
        chunk_bytes = math.prod(chunks) * self.source.cell_bytes
        if self.layout.compression.varies:
            # pcodec's output doubles as it grows, and is then copied.
            return 4 * chunk_bytes + _PCODEC_BYTES
        if chunk_bytes < HUGE_BYTES or self.source.dtype == TEXT:
            # A chunk, or a row of small ones, as cells, as it is being compressed, and compressed.
            return 3 * max(chunk_bytes, min(ROW_BYTES, self.nbytes(self.slab)))
        is_copied = any(map(operator.mod, shape, chunks)) or tuple(map(min, buffer, shape))[1:] != chunks[1:]
        return (2 + is_copied) * chunk_bytes


def _in_turn(reading: int, writing: int) -> int:
    """What one phase frees, the allocator may keep through the other, unless it is huge."""
    return max(reading, writing) + min(reading, writing, 3 * HUGE_BYTES)


def plan_route(
    source: Array,
    layout: Layout,
    workers: int,
    budget_bytes: int,
    part_copies: int = 0,
    looks_back: bool = False,
) -> Route:
    """The fastest route within the budget or, if there is none, the one that needs least."""
    if not all(source.shape):
        return Route(source, layout, "none", layout.part, layout.chunks, 1, workers)
    routes = [replace(it, part_copies=part_copies) for it in _routes(source, layout, workers, looks_back)]
    for count in range(workers, 0, -1):
        for route in routes:
            if (route := replace(route, workers=count)).peak_bytes <= budget_bytes:
                return route
    return min((replace(route, workers=1) for route in routes), key=lambda route: route.peak_bytes)


def _routes(source: Array, layout: Layout, workers: int, looks_back: bool) -> list[Route]:
    """Ways to move a variable that decode each tile about once, fastest first."""
    cell, tiling, tile_bytes = source.cell_bytes, source.tiling, source.tile_bytes
    region = tuple(_aligned_length(tiling, axis, part) for axis, part in enumerate(layout.part))

    def route(stage: Stage, region: Shape, slab_bytes: int) -> Route:
        slab = grow(layout.chunks, layout.part, slab_bytes // cell, layout.order)
        tiles = max(1, slab_bytes // tile_bytes)
        return Route(source, layout, stage, region, slab, tiles, workers, looks_back=looks_back)

    routes = []
    if region == layout.part:
        sizes = [_SLAB_BYTES, 2 * _SLAB_BYTES, 4 * _SLAB_BYTES, math.prod(region) * cell, _SLAB_BYTES // 4]
        direct = {it.slab: it for it in (route("none", region, size) for size in sizes)}
        # Those whose slabs cut few more tiles than the parts do.
        box = whole(source.shape)
        most = decodes_per_tile(tiling, Tiling.regular(box, region)) * _TOLERATED_DECODES
        routes = [
            it
            for it in direct.values()
            if it.slab == region or decodes_per_tile(tiling, it.slabs(box)) <= most
        ]
    # Threads wait for each other at the end of a region, so it should hold several tasks for each.
    task_bytes = max(tile_bytes, math.prod(layout.part) * cell)
    roomy = grow(region, source.shape, 4 * workers * task_bytes // cell)
    routes += [route("memory", roomy, _SLAB_BYTES), route("memory", region, _SLAB_BYTES)]
    steps = min(_TILES_A_LOOK_BACK * tiling.largest[0], source.shape[0]) if looks_back else 0
    if steps and source.is_chunked and region[0] < steps and not routes[0].shared_steps:
        long = (ceil_div(steps, region[0]) * region[0], *region[1:])
        routes.insert(
            0, route("memory", grow(long, source.shape, 4 * workers * task_bytes // cell), _SLAB_BYTES)
        )
    if source.dtype != TEXT:
        routes += [route("spill", region, _SPILL_SLAB_BYTES >> n) for n in range(5)]
    return routes


def _aligned_length(tiling: Tiling, axis: int, part: int) -> int:
    """The shortest run of parts along an axis whose ends cut few source tiles."""
    total, count = tiling.stops[axis], 1
    edges = np.array(tiling.edges(axis))
    while _decodes_along(edges, np.arange(0, total, part * count)) > _TOLERATED_DECODES:
        count = min(count + 1 + count // 16, ceil_div(total, part))
    return part * count


def decodes_per_tile(tiling: Tiling, reads: Tiling) -> float:
    """How many times each cell is decoded, on average, when every tile of `reads` is read by itself."""
    axes = enumerate(reads.starts)
    return math.prod(_decodes_along(np.array(tiling.edges(axis)), np.array(cuts)) for axis, cuts in axes)


def _decodes_along(edges: np.ndarray, cuts: np.ndarray) -> float:
    tiles = np.searchsorted(edges, cuts, side="right") - 1
    cut_tiles = tiles[edges[tiles] != cuts]
    return float(1 + (edges[cut_tiles + 1] - edges[cut_tiles]).sum() / edges[-1])
