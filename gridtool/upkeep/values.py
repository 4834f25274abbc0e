"""The checks of `verify` that decode values: that they can be read, and that they equal their sources."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path

from gridtool.conversion.compare import Difference, differences
from gridtool.conversion.editing.channels import labels_for, stack_channels
from gridtool.conversion.target import Target
from gridtool.errors import GridtoolError
from gridtool.formats.builtin import CSV, PARQUET
from gridtool.formats.contents import contents_of
from gridtool.formats.damage import where_in
from gridtool.formats.detect import format_of, is_parquet, is_table, open_path
from gridtool.formats.format import GridFormat
from gridtool.formats.registry import format_named
from gridtool.formats.table.options import ROW, Room
from gridtool.io.source import Location
from gridtool.model.arrays import Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset, listing
from gridtool.model.packing import stored_form
from gridtool.model.physical import physical
from gridtool.model.roles import step_dims, text_times
from gridtool.recipe.choose import drop, names_matching
from gridtool.recipe.computing.derived import Cadence
from gridtool.recipe.computing.levels import variables_meant
from gridtool.recipe.computing.statistics import LATER_STATISTICS, Statistic, has_statistics
from gridtool.recipe.indexes import resolved
from gridtool.recipe.join.agreement import same_variable
from gridtool.recipe.join.axis import joining_dim, with_dim
from gridtool.recipe.lineage import Lineage, channels_of, stored_lineage
from gridtool.recipe.prepared import Prepared
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.scan import scan
from gridtool.recipe.sources import Opening, prepare
from gridtool.recipe.step import steps_of
from gridtool.recipe.tables import are_tables
from gridtool.recipe.times.timeline import find_timeline
from gridtool.runtime.threads import Progress
from gridtool.store.manifest import Manifest
from gridtool.store.problems import Problem
from gridtool.store.typed import Json
from gridtool.upkeep.coverage import Coverage
from gridtool.upkeep.parts import Places, counted_alike, coverage_of, shared_labels, shared_steps
from gridtool.upkeep.selections import as_selected
from gridtool.upkeep.step_text import at_step


@dataclass(frozen=True)
class Comparison:
    problems: list[Problem]
    notes: list[str] = field(default_factory=list)
    variables: int = 0
    coverage: Coverage | None = None


def check_against(
    place: Location,
    sources: list[Location],
    given: Json,
    cap_bytes: int | None,
    workers: int | None,
    progress: Progress | None,
    index_dir: str | Path | None = None,
) -> Comparison:
    manifest = Manifest.at(place)
    if manifest and not isinstance(format := format_named(manifest.kind), GridFormat):
        return Comparison(list(map(Problem, format.differences(manifest, sources, workers))))
    scratch = place.parent if isinstance(place, Path) else Path(tempfile.gettempdir())
    beside = place.parent if isinstance(place, Path) else None
    contents = contents_of(sources, beside, True, workers, dest=place)
    sources = contents.paths
    lineage = stored_lineage(manifest) if manifest else Lineage()
    stored = _still_to_apply(manifest, sources[0]) if manifest else {}
    how = Opening(room=Room(scratch, cap_bytes, index_dir), cadence=Cadence(lineage.step), store=place)

    def compare(options: Json, how: Opening) -> Comparison:
        recipe = Recipe(options | given)
        source, where = prepare(sources, recipe, how), Places()
        with closing(source.dataset):
            expected, found, problems, notes = _aligned(source, store, dim, recipe, lineage, sources, where)
            expected = _with_labels_as_in(found, expected)
            unlike, theirs, ours = _comparable(expected, found)
            each = differences(theirs, ours, workers, cap_bytes, scratch, progress)
            problems += [*unlike, *_wrong_values(each, theirs, ours, store, where)]
        if extra := [name for name in found.variables if name not in expected.variables]:
            notes.append(f"{listing(extra)} could not be compared: {expected.name} lacks them")
        coverage = coverage_of(ours, store, dim)
        if not problems and not coverage.share:
            problems = [Problem(f"none of its values can be compared with {expected.name}")]
        return Comparison(problems, [*contents.notes, *notes], len(expected.variables), coverage)

    if (
        not manifest
        and isinstance(place, Path)
        and is_table(place)
        and not are_tables(sources, Recipe(given))
    ):
        grid = prepare(sources, Recipe(given | {"unpack": True}), replace(how, store=None)).dataset
        with closing(grid):
            if ROW not in grid.dims:
                return _as_rows(place, grid)

    with closing(open_path(place)) as store:
        dim = joining_dim([store], Recipe(stored | given).concat_dim)
        outcome: Comparison | GridtoolError
        try:
            if not (outcome := compare(stored, how)).problems:
                return outcome
        except GridtoolError as error:
            outcome = error
        # The options were chosen for all of the sources, and may not fit a part of them.
        with suppress(GridtoolError):
            loose = _for_a_part(stored, sources, dim) if stored else stored
            ways = [(loose, how)] if loose != stored else []
            # GRIB that is opened like the store is padded to all of its levels and lead times.
            if (
                not are_tables(sources, Recipe(stored | given))
                and format_of(sources[0], GridFormat).opens_together
            ):
                by_run = {"concat_dim": f"{dim},step"} if dim and "step" in store.dims else {}
                ways.append((by_run | loose, replace(how, store=None)))
            for options, way in ways:
                other = compare(options, way)
                if isinstance(outcome, GridtoolError) or all(it.region for it in other.problems):
                    outcome = other
                if not other.problems:
                    break
        if isinstance(outcome, GridtoolError):
            raise outcome
        return outcome


def _as_rows(place: Path, grid: Dataset) -> Comparison:
    """Whether a table has just the rows that converting `grid` would write."""
    sink = Target(PARQUET if is_parquet(place) else CSV, "maps", {}, None, 3).sink(grid, {})
    if sink.has_values_of(place):
        return Comparison([], variables=len(sink.dataset.variables))
    return Comparison([Problem(f"its rows are not those of {grid.name}; pass the options that made it")])


def _aligned(
    source: Prepared,
    store: Dataset,
    dim: str | None,
    recipe: Recipe,
    lineage: Lineage,
    paths: list[Location],
    where: Places,
) -> tuple[Dataset, Dataset, list[Problem], list[str]]:
    """What to compare of the source and of the store, with any problems and notes."""
    expected = source.dataset
    if recipe.vars:  # which kept no text times in 0.1.0
        expected = drop(expected, [it for it in text_times(expected) if it not in store.variables])
    if has_statistics(store) and not LATER_STATISTICS.keys() & store.variables.keys():
        expected = drop(expected, list(LATER_STATISTICS))
    dated = dim if dim and find_timeline([store], dim) else None
    expected, store = shared_labels(expected, store, dated, where)
    if not dim:
        return expected, store, [], []
    if part := shared_steps(expected, store, dim, lineage, source.sums, where):
        return *part, []
    times = partial(_times_of_files, paths, recipe, dim)
    expected, problems, notes = as_selected(expected, store, dim, lineage, times)
    return *counted_alike(expected, store), problems, notes


def _for_a_part(stored: Json, sources: list[Location], dim: str | None) -> Json:
    """Without the names that these sources lack, and without positions in time or the filling of gaps."""
    recipe = Recipe(stored)
    if are_tables(sources, recipe):
        return stored
    found = resolved(sources, Recipe(), is_plain=False)
    names: set[str] = set()
    for file in scan(found.sources, found.recipe, False, map):
        names |= {*file.variables, *file.dims}
        file.close()
    names |= {new for old, new in recipe.rename.items() if names_matching(old, names)}
    names |= {STACK, CHANNEL} if recipe.stack else set()
    names |= {it for it in recipe.stack if variables_meant([it], names) != [it]}
    loose = {name: it for name, it in stored.items() if name != "fill_gaps"}
    for step in steps_of(recipe):
        for option in (it for it in step.options if it.names_things or step.derives):
            if isinstance(value := loose.get(option.name), list | dict):
                known = [it for it in value if isinstance(it, str) and names_matching(it, names)]
                known = [it for it in known if (option.name, it) != ("isel", dim)]
                if known or option.name not in ("vars", "stack"):
                    loose[option.name] = {it: value[it] for it in known} if isinstance(value, dict) else known
    return loose


def _still_to_apply(manifest: Manifest, source: Location) -> Json:
    """A store that grew from files and from other stores has options that those stores have been through."""
    recipe, ours = Recipe.stored(manifest), stored_lineage(manifest)
    options = recipe.given
    other = Manifest.at(source)
    if other is None or not any(step.derives for step in steps_of(recipe)):
        return options
    with closing(open_path(source)) as store:
        theirs, names = stored_lineage(other, store), [*store.variables, *store.dims]
        is_stacked = has_statistics(store) and "stack" in options
    if not is_stacked and not (ours.derived and ours.derived.items() <= theirs.derived.items()):
        return options
    left = dict(options)
    for step in steps_of(recipe):
        for option in (it for it in step.options if it.name in options):
            value = left.pop(option.name)
            if option.names_things:  # nor does that store have what was chosen or renamed on the way to it
                known = [it for it in value if names_matching(it, names)]
                value = {it: value[it] for it in known} if isinstance(value, dict) else known
            if not step.derives and value != option.default:
                left[option.name] = value
    return left


def _times_of_files(sources: list[Location], recipe: Recipe, dim: str) -> list[Values]:
    found = resolved(sources, recipe, is_plain=False)
    files = with_dim(scan(found.sources, found.recipe, False, map), dim)
    timelines = [find_timeline([it], dim) for it in files if dim in it.dims]
    for file in files:
        file.close()
    return [it.instants[0] for it in timelines if it]


def _with_labels_as_in(found: Dataset, expected: Dataset) -> Dataset:
    """Whether a channel's height is `height` or `height_u10` depends on the channels that came with it."""
    labels, replaced = {}, set[str]()
    for channel in stack_channels(expected) if stack_channels(found) else ():
        held, given = labels_for(found, channel), labels_for(expected, channel)
        for kind in (it for it in given if it in held):
            replaced.add(given[kind])
            name, label = held[kind], expected.variables[given[kind]]
            if name not in labels or not same_variable(name, found.variables[name], label, True):
                labels[name] = label
    return drop(expected, sorted(replaced - labels.keys())).with_variables(labels) if labels else expected


def _comparable(expected: Dataset, found: Dataset) -> tuple[list[Problem], Dataset, Dataset]:
    """What differs on the face of it, and the other variables of each, in forms that can be compared."""
    wrong = dict.fromkeys(expected.unreadable, f"of {expected.name} is missing")
    ours, theirs = {}, {}
    for name, source in expected.variables.items():
        if (stored := found.variables.get(name)) is None:
            wrong[name] = f"of {expected.name} is missing"
        elif stored.shape != source.shape:
            wrong[name] = f"has shape {stored.shape}, and {source.shape} in {expected.name}"
        elif stored.text("units") != source.text("units"):
            wrong[name] = f"has units {stored.text('units')}, and {source.text('units')} in {expected.name}"
        elif isinstance(source.data, Statistic):
            if not source.data.agrees_with(stored.data.read()):
                wrong[name] = f"is not that of {expected.name}"
        elif stored_form(name, stored) == stored_form(name, source):
            ours[name], theirs[name] = stored, source
        else:
            ours[name], theirs[name] = physical(name, stored), physical(name, source)
    problems = [Problem(f"{name} {how}", variable=name) for name, how in wrong.items()]
    return problems, replace(expected, variables=theirs), replace(found, variables=ours)


def _wrong_values(
    each: Iterable[Difference], expected: Dataset, found: Dataset, store: Dataset, places: Places
) -> Iterator[Problem]:
    for name, parts in groupby(each, lambda difference: difference.name):
        own = list(parts)
        first = min(own, key=lambda difference: difference.first)
        cell = [
            places.in_store(name, *it) for it in zip(found.variables[name].dims, first.first, strict=True)
        ]
        where, region = where_in(name, store.variables[name], tuple(slice(at, at + 1) for at in cell))
        count = sum(difference.cells for difference in own)
        at = dict(zip(store.variables[name].dims, cell, strict=True))
        if CHANNEL in at and (channels := channels_of(store, name)):
            where += f" ({channels[at[CHANNEL]]})"
        when = at_step(store, [(dim, at[dim]) for dim in step_dims(store) if dim in at])
        message = f"{where} is {first.found}{when}, and {first.expected} in {expected.name}"
        yield Problem(f"{message}; {count:,} value(s) differ", variable=name, region=region)
