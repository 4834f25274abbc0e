"""`verify`: check a dataset's checksums and completeness, and on request every value against its sources."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from gridtool.conversion.compare import differences
from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.detect import open_own, open_path
from gridtool.formats.table.options import Room
from gridtool.grid.physical import physical
from gridtool.grid.reading.parallel import pieces_of
from gridtool.grid.recipe import Recipe
from gridtool.grid.sources import open_sources
from gridtool.grid.statistics import Statistic
from gridtool.manage.damage import bounding_box, place_of
from gridtool.model.boxes import Box, whole
from gridtool.model.dataset import Dataset, Variable, base_name, listing
from gridtool.model.packing import stored_form
from gridtool.packs.checks import damage_reports, differences_from
from gridtool.sizes import parse_size
from gridtool.storage.files import size_on_disk
from gridtool.storage.integrity import faults
from gridtool.storage.manifest import Manifest
from gridtool.storage.paths import PathLike, Paths, expand, locate
from gridtool.storage.remote.objects import open_folder
from gridtool.storage.remote.url import Location
from gridtool.storage.threads import Progress, thread_map
from gridtool.text.indexing import find_fault, is_text


@dataclass(frozen=True)
class Problem:
    message: str
    object: str | None = None
    variable: str | None = None
    region: dict[str, list[int]] | None = None  # start and stop along each dimension


@dataclass(frozen=True)
class Verification:
    path: str
    ok: bool
    checked_bytes: int
    compared_variables: int
    problems: list[Problem]
    notes: list[str] = field(default_factory=list)


def verify(
    path: PathLike,
    *,
    against: Paths | None = None,
    max_memory: int | str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    **recipe: Any,
) -> Verification:
    """Damage is reported in the result, not raised.

    The sources in `against` go through the options that the store was converted with. A NetCDF file does
    not record those, so `recipe` takes `convert`'s options for choosing values, such as `vars` and `sel`.
    """
    place, *others = locate(path)
    if others:
        raise GridtoolError(f"{others[0]}: verify takes one dataset at a time")
    if not against and isinstance(place, Path) and is_text(place):
        found_faults = [Problem(fault)] if (fault := find_fault(place, workers, progress)) else []
        return Verification(str(place), not found_faults, size_on_disk(place), 0, found_faults)
    scratch = place.parent if isinstance(place, Path) else Path(tempfile.gettempdir())
    sources, given = locate(against) if against else [], Recipe.parse(**recipe).given()
    notes, compared = [], 0
    try:
        manifest = Manifest.read(open_folder(place)) if place.is_dir() else None
        if manifest:
            problems = list(_check_objects(manifest, workers, progress))
        else:
            problems = list(_check_readable(place, workers, progress))
            notes.append(f"{place} has no gridtool checksums, so only damage that stops it decoding is found")
    except DamageError as error:
        manifest, problems = None, [Problem(str(error))]
    if sources and not problems and manifest and manifest.kind == "pack":
        problems = list(map(Problem, differences_from(manifest, expand(map(str, sources)), workers)))
    elif sources and not problems:
        options = manifest.content["recipe"] if manifest else {}
        cap_bytes = None if max_memory is None else parse_size(max_memory)
        with (
            closing(open_path(place)) as found,
            closing(
                open_sources(sources, Recipe(**options | given), room=Room(scratch, cap_bytes))
            ) as expected,
        ):
            problems, compared = (
                _compare(expected, found, workers, cap_bytes, scratch, progress),
                len(expected.variables),
            )
            if extra := [name for name in found.variables if name not in expected.variables]:
                notes.append(f"{listing(extra)} could not be compared: {expected.name} lacks them")
    return Verification(str(place), not problems, size_on_disk(place), compared, problems, notes)


def _check_objects(manifest: Manifest, workers: int | None, progress: Progress | None) -> Iterator[Problem]:
    if manifest.unsettled:
        yield Problem("an append was interrupted; run it again to finish it")
    found = [fault for fault in faults(manifest, workers, progress) if fault.key not in manifest.unsettled]
    if not found:
        return
    if manifest.kind == "pack":
        yield from (Problem(*report) for report in damage_reports(manifest, found))
        return
    with closing(open_own(manifest)) as dataset:
        for (key, kind), own in groupby(found, lambda fault: (fault.key, fault.kind)):
            runs = list(own)
            # One look at a Zarr object finds all its damaged chunks.
            places = [
                place_of(fault, manifest, dataset) for fault in (runs if manifest.kind == "raw" else runs[:1])
            ]
            name, boxes = places[0][0], [box for _, box in places if box is not None]
            if name is None or not boxes:
                cause = "has been changed or damaged" if kind != "missing" else "is missing"
                yield Problem(f"{key} {cause}", key, name)
            else:
                box = bounding_box(boxes)
                where, region = _where(name, dataset.variables[name], box)
                yield Problem(f"{where}: {key} is {kind}", key, name, region)


def _check_readable(path: Location, workers: int | None, progress: Progress | None) -> Iterator[Problem]:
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
        where, region = _where(name, ours[name], tuple(slice(at, at + 1) for at in first.first))
        count = sum(difference.cells for difference in own)
        message = (
            f"{where} is {first.found}, and {first.expected} in {expected.name}; {count:,} value(s) differ"
        )
        problems.append(Problem(message, variable=name, region=region))
    return problems


def _where(name: str, variable: Variable, box: Box) -> tuple[str, dict[str, list[int]]]:
    region = {base_name(dim): [span.start, span.stop] for dim, span in zip(variable.dims, box, strict=True)}
    return f"{name}[{', '.join(f'{dim}={start}:{stop}' for dim, (start, stop) in region.items())}]", region
