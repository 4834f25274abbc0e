"""Read the headers of many files, choosing and renaming in each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from gridtool.errors import GridtoolError
from gridtool.formats.detect import format_of
from gridtool.formats.format import GridFormat
from gridtool.formats.registry import grid_format
from gridtool.io.places import before_forks, map_over, place_of
from gridtool.io.source import Address, Location
from gridtool.model import roles
from gridtool.model.arrays import InMemory, same_values
from gridtool.model.dataset import Dataset, Variable, matching, same_attrs
from gridtool.recipe import choose
from gridtool.recipe.era5.geopotential import named_as_asked
from gridtool.recipe.grib_times import apart_by_times
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.together import open_together
from gridtool.runtime.machine import resident_bytes, usable_cores
from gridtool.runtime.memory_cap import is_capped, make_room
from gridtool.runtime.processes import process_map

# Like `map`, on other processes or on a cluster.
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

# A batch takes a process about 50 ms, which is several times the cost of starting one.
BATCH_FILES = 32


class Known(Protocol):
    """A source whose header an index has. As text, it is its name."""

    def header(self) -> tuple[GridFormat, Any]:
        """Its format, and what that format's `open` or `read_part` would give."""


Source = Location | Known


def unknown(sources: Sequence[Source]) -> list[Location]:
    return [it for it in sources if isinstance(it, Path | Address)]


def on_processes(paths: Sequence[Location], workers: int | None) -> Spread:
    places = set(map(place_of, paths))
    # Where requests take time, a process that waits for its batch leaves its core to another.
    wanted = workers or usable_cores() * (2 if any(it.latency_s for it in places) else 1)
    return partial(process_map, workers=wanted if all(it.survives_fork for it in places) else 1)


@dataclass(frozen=True)
class _Batch:
    datasets: list[Dataset]
    names: dict[str, None]  # of the variables before choosing and renaming
    dims: dict[str, None]
    fields: list[list[str] | None]  # of each file that has none of `vars`
    series_fields: set[str]  # of the files that have some
    parts: dict[str, list[Any]] = field(default_factory=dict)  # by format, of files that open together


def scan(
    paths: Sequence[Source], recipe: Recipe, in_full: bool, spread: Spread, store: Location | None = None
) -> list[Dataset]:
    """`store` is one that the files extend, or are compared with."""
    # For more files than this, tables of chunks would take too much memory, and are loaded when needed.
    scan_batch = partial(_scan_batch, recipe, in_full, in_full and len(paths) <= 10_000)
    # The first file goes alone, since it loads the libraries that the other processes should inherit.
    first = scan_batch(paths[:1], is_first=True)
    rest = [paths[start : start + BATCH_FILES] for start in range(1, len(paths), BATCH_FILES)]
    if len(rest) > 1:
        before_forks(unknown(paths))
    seen: dict[str, Variable] = {}
    is_measured = bool(rest) and is_capped()
    batches, started, done = [], resident_bytes() if is_measured else 0, 0
    for batch in chain([first], spread(scan_batch, rest)):
        batches.append(replace(batch, datasets=[_sharing(dataset, seen) for dataset in batch.datasets]))
        done += len(batch.datasets) + sum(map(len, batch.parts.values()))
        if is_measured and 1 < done < len(paths):
            # The join takes about as much again.
            each = max(0, resident_bytes() - started) // done
            purpose = f"holding the headers of {len(paths):,} files"
            make_room(each * BATCH_FILES, purpose, each * (2 * len(paths) - done))
    if rest and first.datasets:
        first.datasets[0].close()
    for format in dict.fromkeys(format for batch in batches for format in batch.parts):
        parts = [part for batch in batches for part in batch.parts.get(format, ())]
        dataset, offered = open_together(grid_format(format), parts, recipe, store)
        batches.append(_Batch([], dict.fromkeys(offered), {}, [], set()))
        for own in apart_by_times(dataset, recipe, has_others=len(parts) < len(paths)):
            _add(batches[-1], own, recipe, seen)

    source = f"{paths[0]} and the other files" if rest else str(paths[0])
    names = {name: None for batch in batches for name in batch.names}
    dims = {dim: None for batch in batches for dim in batch.dims}
    undone = [old for old, new in recipe.rename.items() if not matching(new, names | dims)]
    choose.check_known("--rename", undone, names | dims, source)
    for option, patterns in (("--vars", recipe.vars), ("--drop", recipe.drop)):
        choose.check_known(option, patterns, [*names, *recipe.rename.values()], source)
    # A file without the wanted variables still counts if it is of their series, which it leaves a hole in.
    series = set[str]().union(*(batch.series_fields for batch in batches))
    files = (pair for batch in batches for pair in zip(batch.datasets, batch.fields, strict=True))
    datasets = [dataset for dataset, fields in files if fields is None or series.intersection(fields)]
    if recipe.drop and not any(map(choose.all_names, datasets)):
        raise GridtoolError(f"{source}: --drop leaves no variable")
    return datasets


def _scan_batch(
    recipe: Recipe, in_full: bool, locate: bool, paths: Sequence[Source], is_first: bool = False
) -> _Batch:
    batch = _Batch([], {}, {}, [], set())
    seen: dict[str, Variable] = {}

    def read_header(path: Location) -> tuple[GridFormat, Any]:
        if (format := format_of(path, GridFormat)).opens_together:
            return format, format.read_part(path)
        return format, format.open(path, attr_types=is_first and in_full, in_full=in_full, locate=locate)

    read = map_over(read_header, unknown(paths))
    for path in paths:
        format, dataset = next(read) if isinstance(path, Path | Address) else path.header()
        if format.opens_together:
            batch.parts.setdefault(format.name, []).append(dataset)
            continue
        if not is_first:
            dataset.close()
            dataset = _with_even_times(dataset)
        _add(batch, dataset, recipe, seen)
    return batch


def _add(batch: _Batch, dataset: Dataset, recipe: Recipe, seen: dict[str, Variable]) -> None:
    dataset = named_as_asked(dataset, recipe)
    batch.names.update(dict.fromkeys(choose.all_names(dataset)))
    batch.dims.update(dict.fromkeys(dataset.dims))
    chosen, fields = dataset, None
    if recipe.given:
        chosen = _chosen(dataset, recipe)
        if recipe.vars and choose.all_names(chosen):
            batch.series_fields.update(roles.fields(dataset))
        elif recipe.vars:
            chosen, fields = _only_times(dataset), roles.fields(dataset)
        chosen = choose.rename(chosen, recipe.rename)
    batch.datasets.append(_sharing(chosen, seen))
    batch.fields.append(fields)


def _chosen(dataset: Dataset, recipe: Recipe) -> Dataset:
    """Variables may be chosen by their old names or their new ones."""

    def in_this_file(patterns: list[str]) -> list[str]:
        absent = [it for it in patterns if it not in dataset.variables]
        return patterns + [old for old, new in recipe.rename.items() if new in absent]

    wanted = in_this_file(recipe.vars)
    if wanted and recipe.coarsen:  # whose weights must not depend on what is chosen
        wanted += choose.cell_sizes(dataset, wanted)
    kept = choose.keep(dataset, wanted) if wanted else dataset
    # No attribute points to WRF's Times, yet the steps have no meaning without it.
    times = [name for name in roles.text_times(dataset) if dataset.variables[name].dims[0] in kept.dims]
    if recipe.vars and times:
        kept = choose.keep(dataset, [*wanted, *times])
    return choose.drop(kept, in_this_file(recipe.drop))


def _only_times(dataset: Dataset) -> Dataset:
    variables = dataset.variables.items()
    dated = [name for name, it in variables if len(it.dims) < 2 and roles.has_dates(it)]
    return choose.keep(dataset, [*dated, *roles.text_times(dataset)])


def _with_even_times(dataset: Dataset) -> Dataset:
    """Times that came with the header add up over many files, unless they are held as a start and a step."""
    even = {}
    for name, variable in dataset.variables.items():
        if roles.has_dates(variable) and variable.nbytes >= 1024:  # measuring text would read it
            from gridtool.recipe.times.instants import as_even

            for path in (name, *roles.bounds_of(dataset, name)):
                data = (own := dataset.variables[path]).data
                if isinstance(data, InMemory) and data.shape and data.dtype.kind in "iuf":
                    even[path] = replace(own, data=as_even(data.values) or data)
    return replace(dataset, variables=dataset.variables | even) if even else dataset


def _sharing(dataset: Dataset, seen: dict[str, Variable]) -> Dataset:
    """Reuse the attributes and coordinates of the file before, so that 10,000 files take little memory."""
    shared = {}
    for name, variable in dataset.variables.items():
        earlier = seen.get(name)
        if earlier and (earlier.attrs is variable.attrs or same_attrs(earlier.attrs, variable.attrs)):
            ours, theirs = variable.data, earlier.data
            is_same = (
                ours is not theirs
                and isinstance(ours, InMemory)
                and isinstance(theirs, InMemory)
                and (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                and same_values(ours.values, theirs.values).all()
            )
            if is_same or earlier.attrs is not variable.attrs:
                shared[name] = replace(variable, attrs=earlier.attrs, data=theirs if is_same else ours)
        seen[name] = shared.get(name, variable)
    return replace(dataset, variables=dataset.variables | shared) if shared else dataset
