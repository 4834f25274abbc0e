"""The checks of `verify` that decode values: that they can be read, and that they equal their sources."""

import tempfile
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from gridtool.conversion.compare import differences
from gridtool.formats.damage import where_in
from gridtool.formats.detect import open_path
from gridtool.formats.format import GridFormat
from gridtool.formats.registry import format_named
from gridtool.formats.table.options import Room
from gridtool.io.places import open_tree
from gridtool.io.source import Location
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset, listing
from gridtool.model.packing import stored_form
from gridtool.model.physical import physical
from gridtool.model.roles import text_times
from gridtool.recipe.choose import drop, names_matching
from gridtool.recipe.computing.derived import Cadence
from gridtool.recipe.computing.statistics import Statistic, has_statistics
from gridtool.recipe.join.axis import joining_dim, with_dim
from gridtool.recipe.lineage import Lineage, stored_lineage
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.scan import scan
from gridtool.recipe.sources import prepare
from gridtool.recipe.step import steps_of
from gridtool.recipe.times.timeline import find_timeline
from gridtool.runtime.threads import Progress
from gridtool.store.manifest import Manifest
from gridtool.store.problems import Problem
from gridtool.store.typed import Json
from gridtool.upkeep.selections import as_selected


def check_against(
    place: Location,
    manifest: Manifest | None,
    sources: list[Location],
    given: Json,
    cap_bytes: int | None,
    workers: int | None,
    progress: Progress | None,
) -> tuple[list[Problem], list[str], int]:
    """The problems, any notes, and how many variables were compared."""
    if manifest and not isinstance(format := format_named(manifest.kind), GridFormat):
        return list(map(Problem, format.differences(manifest, sources, workers))), [], 0
    scratch = place.parent if isinstance(place, Path) else Path(tempfile.gettempdir())
    lineage = stored_lineage(manifest) if manifest else Lineage()
    recipe = Recipe((_still_to_apply(manifest, sources[0]) if manifest else {}) | given)
    source = prepare(sources, recipe, room=Room(scratch, cap_bytes), cadence=Cadence(lineage.step))
    with closing(open_path(place)) as found, closing(source.dataset) as expected:
        problems: list[Problem] = []
        notes: list[str] = []
        if recipe.vars:  # which kept no text times in 0.1.0
            expected = drop(expected, [it for it in text_times(expected) if it not in found.variables])
        if dim := joining_dim([found], recipe.concat_dim):
            times = partial(_times_of_files, sources, recipe, dim)
            expected, problems, notes = as_selected(expected, found, dim, lineage, times)
        problems += _compare(expected, found, workers, cap_bytes, scratch, progress)
        if extra := [name for name in found.variables if name not in expected.variables]:
            notes.append(f"{listing(extra)} could not be compared: {expected.name} lacks them")
        return problems, notes, len(expected.variables)


def _still_to_apply(manifest: Manifest, source: Location) -> Json:
    """A store that grew from files and from other stores has options that those stores have been through."""
    recipe, ours = Recipe.stored(manifest), stored_lineage(manifest)
    options = recipe.given
    other = Manifest.read(open_tree(source)) if source.is_dir() else None
    if other is None or not any(step.derives for step in steps_of(recipe)):
        return options
    with closing(open_path(source)) as store:
        theirs, names = stored_lineage(other, store), [*store.variables, *store.dims]
        is_stacked = has_statistics(store) and "stack" in options
    if not is_stacked and not (
        ours.derived and all(theirs.derived.get(it) == ours.derived[it] for it in ours.derived)
    ):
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
    files = with_dim(scan(sources, recipe, False, map), dim)
    timelines = [find_timeline([it], dim) for it in files if dim in it.dims]
    for file in files:
        file.close()
    return [it.instants[0] for it in timelines if it]


def _compare(
    expected: Dataset,
    found: Dataset,
    workers: int | None,
    cap_bytes: int | None,
    spill_folder: Path,
    progress: Progress | None,
) -> list[Problem]:
    problems = [
        Problem(f"{name} of {expected.name} is missing", variable=name) for name in expected.unreadable
    ]
    ours, theirs = {}, {}
    for name, source in expected.variables.items():
        stored = found.variables.get(name)
        if stored is None:
            problems.append(Problem(f"{name} of {expected.name} is missing", variable=name))
        elif (stored.shape, stored.text("units")) != (source.shape, source.text("units")):
            what, here, there = (
                ("shape", stored.shape, source.shape)
                if stored.shape != source.shape
                else ("units", stored.text("units"), source.text("units"))
            )
            problems.append(
                Problem(f"{name} has {what} {here}, and {there} in {expected.name}", variable=name)
            )
        elif isinstance(source.data, Statistic):
            if not source.data.agrees_with(stored.data.read()):
                problems.append(Problem(f"{name} is not that of {expected.name}", variable=name))
        elif stored_form(name, stored) == stored_form(name, source):
            ours[name], theirs[name] = stored, source
        else:
            ours[name], theirs[name] = physical(name, stored), physical(name, source)
    each = differences(
        replace(expected, variables=theirs),
        replace(found, variables=ours),
        workers,
        cap_bytes,
        spill_folder,
        progress,
    )
    for name, parts in groupby(each, lambda difference: difference.name):
        own = list(parts)
        first = min(own, key=lambda difference: difference.first)
        where, region = where_in(name, ours[name], tuple(slice(at, at + 1) for at in first.first))
        count = sum(difference.cells for difference in own)
        message = (
            f"{where} is {first.found}, and {first.expected} in {expected.name}; {count:,} value(s) differ"
        )
        problems.append(Problem(message, variable=name, region=region))
    return problems
