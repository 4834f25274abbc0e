"""The checks of `verify` that decode values: that they can be read, and that they equal their sources."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from gridtool.conversion.compare import differences
from gridtool.errors import DamageError
from gridtool.formats.detect import open_path
from gridtool.formats.table.options import Room
from gridtool.grid.physical import physical
from gridtool.grid.reading.parallel import pieces_of
from gridtool.grid.recipe import Recipe, stored_options
from gridtool.grid.sources import open_sources
from gridtool.grid.statistics import Statistic
from gridtool.manage.damage import where_in
from gridtool.manage.problems import Problem
from gridtool.model.boxes import Box, whole
from gridtool.model.dataset import Dataset, listing
from gridtool.model.packing import stored_form
from gridtool.packs.checks import differences_from
from gridtool.storage.manifest import Manifest
from gridtool.storage.paths import expand
from gridtool.storage.remote.url import Location
from gridtool.storage.threads import Progress, thread_map


def check_against(
    place: Location,
    manifest: Manifest | None,
    sources: list[Location],
    given: dict[str, Any],
    cap_bytes: int | None,
    workers: int | None,
    progress: Progress | None,
) -> tuple[list[Problem], list[str], int]:
    """The problems, any notes, and how many variables were compared."""
    if manifest and manifest.kind == "pack":
        return list(map(Problem, differences_from(manifest, expand(map(str, sources)), workers))), [], 0
    scratch = place.parent if isinstance(place, Path) else Path(tempfile.gettempdir())
    options = stored_options(manifest) if manifest else {}
    with (
        closing(open_path(place)) as found,
        closing(open_sources(sources, Recipe(**options | given), room=Room(scratch, cap_bytes))) as expected,
    ):
        problems = _compare(expected, found, workers, cap_bytes, scratch, progress)
        extra = [name for name in found.variables if name not in expected.variables]
        notes = [f"{listing(extra)} could not be compared: {expected.name} lacks them"] if extra else []
        return problems, notes, len(expected.variables)


def check_readable(path: Location, workers: int | None, progress: Progress | None) -> Iterator[Problem]:
    def attempt(job: tuple[str, Box]) -> Problem | None:
        name, box = job
        try:
            dataset.variables[name].data.read(box)
        except DamageError as error:
            return Problem(str(error), variable=name)
        return None

    with closing(open_path(path)) as dataset:
        jobs = [
            (name, box)
            for name, it in dataset.variables.items()
            for box in pieces_of(it.data, whole(it.shape))
        ]
        for done, problem in enumerate(thread_map(attempt, jobs, workers), start=1):
            if progress:
                progress(done, len(jobs))
            if problem:
                yield problem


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
            # The last bits of a statistic depend on the order of summing.
            wanted = source.data.read()
            slack = 1e-9 * (abs(wanted) + np.nan_to_num(source.data.tally.values("channel_std")))
            if not np.isclose(
                stored.data.read(), wanted, rtol=0, atol=np.nan_to_num(slack), equal_nan=True
            ).all():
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
