"""From the output options to a sink with a layout for every variable."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gridtool.conversion.chunking import ACCESS_PATTERNS, chunked_layout, raw_layout
from gridtool.errors import GridtoolError
from gridtool.formats.codecs import MAX_CHUNK_BYTES
from gridtool.formats.format import GridFormat
from gridtool.formats.registry import writable_formats
from gridtool.formats.sink import Sink
from gridtool.formats.table.options import ROW
from gridtool.io.places import place_of
from gridtool.io.source import Location
from gridtool.model.dataset import CHANNEL, Dataset, Variable, listing
from gridtool.model.layout import Compression, Layout
from gridtool.model.roles import coordinates, time_axis, time_dims
from gridtool.recipe.choose import dims_named, refuse_unreadable
from gridtool.recipe.computing.derived import Sums
from gridtool.recipe.lineage import Lineage, with_records
from gridtool.sizes import format_size
from gridtool.store.typed import Json

# A store that is going to be appended to is laid out for this many steps, however few it starts with.
# Every append rewrites the last chunks, so those of the data stay modest.
_ROOM_FOR_TIMES, _ROOM_FOR_SERIES = 4096, 256


def dest_format(dest: Location, to: str | None) -> GridFormat:
    for it in writable_formats():
        if it.name == to if to else dest.suffix.lower() in it.suffixes:
            if not place_of(dest).can_rename and not it.writes_to_buckets:
                titles = [it.title for it in writable_formats() if it.writes_to_buckets]
                raise GridtoolError(f"{dest}: only {_either(titles)} can be written to {place_of(dest).noun}")
            return it
    suffixes = _either([suffix for it in writable_formats() for suffix in it.suffixes[:1]])
    names = "|".join(it.name for it in writable_formats())
    raise GridtoolError(f"{dest}: end DEST in {suffixes}, or pass --to {names}")


def _either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


@dataclass(frozen=True)
class Target:
    format: GridFormat
    access: str
    chunks: Mapping[str, int]
    codec: str | None
    zarr_format: int
    will_grow: bool = False
    revises: bool = False  # whether a store that grows may also have its old steps changed
    # How the values that it is given came about.
    lineage: Lineage = field(default_factory=Lineage)
    sums: Mapping[str, Sums] = field(default_factory=dict)
    static: Collection[str] = ()
    kept_codecs: Mapping[str, Compression] = field(default_factory=dict)  # of a store's variables

    def __post_init__(self) -> None:
        if self.access not in ACCESS_PATTERNS:
            raise GridtoolError(f"--access {self.access}: choose {listing(ACCESS_PATTERNS)}")
        format, codec = self.format, self.compression.name
        if self.zarr_format not in (format.versions or (3,)):
            raise GridtoolError(f"--zarr-format {self.zarr_format}: it takes 3 or 2, and a Zarr DEST")
        if not format.is_chunked and (self.chunks or codec != "none"):
            raise GridtoolError(
                f"the {format.title} layout has no chunks and no codec; leave out --chunks and --codec"
            )
        if codec not in format.codecs:
            choices = _either(format.codecs)
            raise GridtoolError(f"--codec {codec}: {format.title} readers lack it; choose {choices}")
        if self.will_grow and not format.is_store:
            stores = _either([it.title for it in writable_formats() if it.is_store])
            raise GridtoolError(
                f"{self.edit_flag} extends {stores}; gridtool never changes a {format.title} file"
            )
        for dim, length in self.chunks.items():
            if length < 1 and length != -1:
                raise GridtoolError(f"--chunks {dim}={length}: give a length of 1 or more, or -1 for all")

    @property
    def edit_flag(self) -> str:
        return "--update" if self.revises else "--append"

    @property
    def compression(self) -> Compression:
        return Compression.parse(self.codec or self.format.codecs[0])

    def complete(self, recipe: Json) -> Json:
        return recipe | {"unpack": True} if self.format.is_physical else recipe

    def check_types(self, dataset: Dataset) -> None:
        types = {name: it.dtype for name, it in dataset.variables.items()}
        unfit = {name: it.name for name, it in types.items() if not self.format.can_hold(it)}
        refuse_unreadable(dataset, {**dataset.unreadable, **unfit})

    def sink(self, dataset: Dataset, recipe: Json, kept: Mapping[str, Layout] | None = None) -> Sink:
        """The layouts in `kept` stand in for new ones."""
        layouts = self._layouts(dataset, kept or {})
        # With no manifest to hold the lineage, attributes do.
        dataset = with_records(dataset, Lineage() if self.format.is_store else self.lineage)
        sink = self.format.sink(dataset, layouts, recipe, self.zarr_format)
        sink.lineage = self.lineage.stored()
        sink.codec = str(self.compression) if self.compression.varies else None
        return sink

    def _layouts(self, dataset: Dataset, kept: Mapping[str, Layout]) -> dict[str, Layout]:
        fixed = {dim: n for name, n in self.chunks.items() for dim in dims_named("--chunks", name, dataset)}
        times, described = time_dims(dataset), coordinates(dataset)
        layouts = {}
        for name, it in dataset.variables.items():
            layout = kept.get(name) or self._layout(name, it, time_axis(it, times), name in described, fixed)
            compression = self.kept_codecs.get(name, self.compression).for_type(it.dtype)
            layouts[name] = replace(layout, compression=compression)
        return layouts

    def _layout(
        self, name: str, variable: Variable, time: int | None, is_coordinate: bool, fixed: dict[str, int]
    ) -> Layout:
        shape, itemsize, access = list(variable.shape), variable.data.cell_bytes, self.access
        if not self.format.is_chunked:
            access = access if self.format.is_store else "maps"  # a table's rows have one order
            return raw_layout(variable.shape, itemsize, time, access)
        lengths = {axis: fixed[dim] for axis, dim in enumerate(variable.dims) if dim in fixed}
        if variable.dims == (ROW,):  # a column is read whole, whether or not the table has dates
            time = None
        elif variable.dims == (ROW, CHANNEL) and access == "maps":  # a table is read by whole rows
            time, lengths = 0, {1: -1} | lengths
        # Readers load a coordinate whole as they open a dataset, so it is not cut up like the data.
        is_read_whole = is_coordinate and (len(shape) < 2 or shape[1:] == [2])
        if self.will_grow and time is not None:
            room = lengths.get(time, _ROOM_FOR_SERIES * (access != "maps"))
            shape[time] = max(shape[time], _ROOM_FOR_TIMES if is_read_whole else room)
        if is_read_whole:
            time, access, lengths = None, "maps", {}
        layout = chunked_layout(tuple(shape), itemsize, time, access, lengths, self.compression)
        if (nbytes := math.prod(layout.chunks) * itemsize) > MAX_CHUNK_BYTES:
            raise GridtoolError(f"--chunks: a chunk of {name} would hold {format_size(nbytes)}, over 2.1 GB")
        return _in_full_parts(layout, time, shape[time]) if self.will_grow and time is not None else layout


def _in_full_parts(layout: Layout, axis: int, steps: int) -> Layout:
    """An append rewrites a last part that is not full. Appends as long as the first need not leave one."""
    longest, chunk = layout.part[axis], layout.chunks[axis]
    length = next((it for it in range(longest, longest // 2, -chunk) if steps % it == 0), longest)
    return replace(layout, part=(*layout.part[:axis], length, *layout.part[axis + 1 :]))
