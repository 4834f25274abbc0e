"""The checks of `verify` that decode values: that they can be read, and that they equal their sources."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from gridtool.conversion.compare import Difference, differences
from gridtool.formats.contents import contents_of
from gridtool.formats.damage import where_in
from gridtool.formats.detect import open_path
from gridtool.formats.format import GridFormat
from gridtool.formats.registry import format_named
from gridtool.formats.table.options import Room
from gridtool.io.source import Location
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset, listing
from gridtool.model.packing import stored_form
from gridtool.model.physical import physical
from gridtool.model.roles import text_times
from gridtool.recipe.choose import drop, names_matching
from gridtool.recipe.computing.derived import Cadence
from gridtool.recipe.computing.statistics import Statistic, has_statistics
from gridtool.recipe.indexes import resolved
from gridtool.recipe.join.axis import joining_dim, with_dim
from gridtool.recipe.lineage import Lineage, stored_lineage
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.scan import scan
from gridtool.recipe.sources import Opening, prepare
from gridtool.recipe.step import steps_of
from gridtool.recipe.times.timeline import find_timeline
from gridtool.runtime.threads import Progress
from gridtool.store.manifest import Manifest
from gridtool.store.problems import Problem
from gridtool.store.typed import Json
from gridtool.upkeep.selections import as_selected


def check_against(
    place: Location,
    sources: list[Location],
    given: Json,
    cap_bytes: int | None,
    workers: int | None,
    progress: Progress | None,
) -> tuple[list[Problem], list[str], int]:
    """The problems, any notes, and how many variables were compared."""
    manifest = Manifest.at(place)
    if manifest and not isinstance(format := format_named(manifest.kind), GridFormat):
        return list(map(Problem, format.differences(manifest, sources, workers))), [], 0
    scratch = place.parent if isinstance(place, Path) else Path(tempfile.gettempdir())
    beside = place.parent if isinstance(place, Path) else None
    contents = contents_of(sources, beside, True, workers, dest=place)
    sources = contents.paths
    lineage = stored_lineage(manifest) if manifest else Lineage()
    recipe = Recipe((_still_to_apply(manifest, sources[0]) if manifest else {}) | given)
    source = prepare(
        sources, recipe, Opening(room=Room(scratch, cap_bytes), cadence=Cadence(lineage.step), store=place)
    )
    with closing(open_path(place)) as found, closing(source.dataset) as expected:
        problems: list[Problem] = []
        notes: list[str] = []
        if recipe.vars:  # which kept no text times in 0.1.0
            expected = drop(expected, [it for it in text_times(expected) if it not in found.variables])
        if dim := joining_dim([found], recipe.concat_dim):
            times = partial(_times_of_files, sources, recipe, dim)
            expected, problems, notes = as_selected(expected, found, dim, lineage, times)
        unlike, theirs, ours = _comparable(expected, found)
        each = differences(theirs, ours, workers, cap_bytes, scratch, progress)
        problems += [*unlike, *_wrong_values(each, theirs, ours)]
        if extra := [name for name in found.variables if name not in expected.variables]:
            notes.append(f"{listing(extra)} could not be compared: {expected.name} lacks them")
        return problems, [*contents.notes, *notes], len(expected.variables)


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


def _wrong_values(each: Iterable[Difference], expected: Dataset, found: Dataset) -> Iterator[Problem]:
    for name, parts in groupby(each, lambda difference: difference.name):
        own = list(parts)
        first = min(own, key=lambda difference: difference.first)
        where, region = where_in(name, found.variables[name], tuple(slice(at, at + 1) for at in first.first))
        count = sum(difference.cells for difference in own)
        message = f"{where} is {first.found}, and {first.expected} in {expected.name}"
        yield Problem(f"{message}; {count:,} value(s) differ", variable=name, region=region)
