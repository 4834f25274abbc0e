import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridtool.conversion.chunking import ACCESS_PATTERNS, chunked_layout, raw_layout
from gridtool.conversion.engine import Engine
from gridtool.conversion.plan import decodes_per_tile, plan_route
from gridtool.model.arrays import Array, InMemory
from gridtool.model.boxes import Tiling, whole
from gridtool.model.layout import Compression, Layout

LZ4 = Compression.parse("lz4")


class Tiled(InMemory):
    """Counts how often each cell's tile is decoded."""

    def __init__(self, values, tile):
        super().__init__(values)
        self.tile, self.decoded = tile, []

    @property
    def tiling(self):
        return Tiling.regular(whole(self.shape), self.tile)

    def read_into(self, box, out):
        self.decoded += [self.values[tile].size for tile in self.tiling.touching(box).tiles()]
        super().read_into(box, out)


class Unread(Array):
    """A shape and a tiling, which is all that planning may use."""

    def __init__(self, shape, tile):
        self.shape, self.dtype, self.tile = shape, np.dtype("f4"), tile

    tiling = Tiled.tiling

    def read_into(self, box, out):
        raise AssertionError("the planner read values")


@st.composite
def rechunkings(draw):
    shape = tuple(draw(st.lists(st.integers(1, 12), min_size=0, max_size=4)))
    tile, chunks = (tuple(draw(st.integers(1, n)) for n in shape) for _ in range(2))
    part = tuple(n * draw(st.integers(1, 3)) for n in chunks)
    return shape, tile, Layout(chunks, part, LZ4, draw(st.sampled_from("CF")))


@settings(max_examples=150)
@given(rechunkings(), st.sampled_from([None, "memory", "spill"]), st.integers(1, 3), st.integers(1, 5))
def test_every_cell_arrives_once_by_any_route(case, stage, workers, block_tiles):
    shape, tile, layout = case
    source = Tiled(np.arange(math.prod(shape)).reshape(shape), tile)
    route = plan_route(source, layout, workers, 1 << 30)
    if stage:
        route = replace(route, stage=stage, slab=layout.chunks, block_tiles=block_tiles)
    found, visits = np.empty_like(source.values), np.zeros(shape, int)

    def consume(name, part, chunks):
        for box, values in chunks:
            assert all(span.start % n == 0 for span, n in zip(box, layout.chunks, strict=True))
            found[box] = values
            visits[box] += 1

    list(Engine({"v": route}, consume).run())
    assert (visits == 1).all() and (found == source.values).all()
    assert sum(source.decoded) <= 1.2 ** (len(shape) + 1) * source.values.size


@given(
    st.lists(st.integers(1, 3000), min_size=1, max_size=3),
    st.data(),
    st.sampled_from(list(ACCESS_PATTERNS)),
    st.integers(60, 2000),
)
def test_the_budget_holds_without_decoding_tiles_over_and_over(shape, data, access, megabytes):
    shape, tile = tuple(shape), tuple(data.draw(st.integers(1, min(n, 100))) for n in shape)
    source = Unread(shape, tile)
    route = plan_route(source, chunked_layout(shape, 4, 0, access, {}, LZ4), 4, megabytes * 10**6)
    reads = route.slabs(whole(shape)) if route.stage == "none" else route.regions()
    assert route.peak_bytes <= megabytes * 10**6
    assert decodes_per_tile(source.tiling, reads) <= 1.2 ** (len(shape) + 1)


@given(st.lists(st.integers(0, 10**5), max_size=6), st.sampled_from(list(ACCESS_PATTERNS)), st.data())
def test_any_shape_gets_chunks_of_a_sane_size(shape, access, data):
    time_axis = data.draw(st.sampled_from([None, *range(len(shape))]))
    layout = chunked_layout(tuple(shape), 4, time_axis, access, {}, LZ4)
    total = 4 * math.prod(max(n, 1) for n in shape)
    assert min(total, 2**12) <= 4 * math.prod(layout.chunks) <= 9 * 2**20
    assert all(part % chunk == 0 for part, chunk in zip(layout.part, layout.chunks, strict=True))


@pytest.mark.parametrize("levels", [(), (37,)])
def test_layouts_suit_their_access(levels):
    shape, ones = (744, *levels, 721, 1440), (1,) * len(levels)
    assert chunked_layout(shape, 4, 0, "maps", {}, LZ4).chunks == (1, *ones, 721, 1440)
    series = chunked_layout(shape, 4, 0, "series", {}, LZ4).chunks
    assert series[0] == 744 and math.prod(series[1:]) < 200
    assert 1 < chunked_layout(shape, 4, 0, "balanced", {}, LZ4).chunks[0] < 744


def test_calibrated_layouts():
    def chunks(shape, access):
        return chunked_layout(shape, 4, 0, access, {}, LZ4).chunks

    # Any smaller, and xarray is slow to read it all; any larger, and a point's history is slow.
    assert chunks((96, 721, 1440), "series") == (96, 14, 20)
    assert chunks((96, 721, 1440), "maps") == (1, 721, 1440)
    # A history that fills a chunk needs no company, and a small map is cut up for balance like a large one.
    assert chunks((50_000, 64, 128), "series") == (50_000, 1, 1)
    assert math.prod(chunks((50_000, 64, 128), "balanced")[1:]) <= 64 * 128 / 8


def test_raw_series_keep_a_history_contiguous_wherever_time_is():
    assert [raw_layout((9, 9), 4, axis, "series").order for axis in (0, 1)] == ["F", "C"]
