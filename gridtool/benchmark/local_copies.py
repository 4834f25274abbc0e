"""Archives and remote grids as plain files, which the readers that `bench` compares need."""

from pathlib import Path
from typing import cast

from gridtool.benchmark.grid_files import is_grid_file
from gridtool.benchmark.grid_part import inspect
from gridtool.conversion.run import convert
from gridtool.formats.builtin import INDEX, TEXT
from gridtool.formats.contents import contents_of
from gridtool.formats.detect import is_compressed_text, is_parquet
from gridtool.formats.probe import Probe
from gridtool.io.containers.listing import container_kind
from gridtool.io.icechunk.snapshot import Snapshot
from gridtool.io.places import open_tree, place_of, size_on_disk, stamp
from gridtool.io.source import ByteSource, Location
from gridtool.io.space import check_room
from gridtool.sizes import MiB


def without_indexes(paths: list[Location]) -> list[Location]:
    """With the files that an index lists in its place, since the other readers need those."""

    def files_of(path: Location) -> list[Location]:
        return INDEX.index_at(path).files.locations() if INDEX.sniff(Probe(path)) else [path]

    # Names spare a look at each file of a large archive.
    return [
        file for it in paths for file in ([it] if isinstance(it, Path) and is_grid_file(it) else files_of(it))
    ]


def needs_copy(path: Location) -> bool:
    """Whether it is a grid that is far away or packed. Text is streamed from wherever it is."""
    if not isinstance(path, Path):
        return not (path.scheme and path.is_file() and (is_parquet(path) or TEXT.sniff(Probe(path))))
    return (
        path.is_file() and bool(container_kind((probe := Probe(path)).head)) and not is_compressed_text(probe)
    )


def as_local_files(paths: list[Location], folder: Path, limit_bytes: int) -> list[Path]:
    """With copies in `folder` of the grids that need one. An earlier run's copies are used again.

    Downloading stops once there is `limit_bytes` of it.
    """
    files, fetched_bytes = [], 0
    for path in paths:
        if isinstance(path, Path) and not needs_copy(path):
            files.append(path)
            continue
        home = folder / f"copies-{stamp(path)[:12]}"
        for number, grid in enumerate(contents_of([path], folder, in_full=isinstance(path, Path)).paths):
            name = Path(str(grid).removesuffix("?...")).stem[:100]
            copy = home / str(number) / f"{name}{grid.suffix[:20]}"
            home.mkdir(0o700, exist_ok=True)
            copy.parent.mkdir(exist_ok=True)
            if isinstance(grid, Snapshot) or (place_of(grid).latency_s and not grid.is_file()):
                _convert_start(grid, copy := copy.with_suffix(".zarr"), limit_bytes)
            elif not copy.exists():
                check_room(folder, size_on_disk(grid), str(grid))
                _copy(grid, home / f".{number}.partial").rename(copy)
            files.append(copy)
            fetched_bytes += 0 if isinstance(path, Path) else size_on_disk(copy)
            if fetched_bytes >= limit_bytes:
                return files
    return files


def _convert_start(store: Location, to: Path, limit_bytes: int) -> None:
    """A remote store may be vast, and need not be listable. Its first steps are copied, in its own chunks."""
    sources = cast(list[Path], [store])
    whole = inspect(sources)
    first = {whole.time_dim: slice(max(1, limit_bytes // whole.step_bytes))} if whole.time_dim else None
    chunks = dict(zip(whole.largest.dims, whole.largest.chunks or (), strict=False))
    convert(sources, to, vars=[it.name for it in whole.fields], isel=first, chunks=chunks, overwrite=True)


def _copy(member: Location, to: Path) -> Path:
    if file := place_of(member).open(member):
        _write(file, to)
        return to
    store = open_tree(member)
    for key in store.sizes():
        if ".." not in key.split("/") and (file := store.open(key)):
            _write(file, to / key)
    return to


def _write(file: ByteSource, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    with to.open("wb") as out:
        for at in range(0, file.size, MiB):
            out.write(file.read(at, min(MiB, file.size - at)))
