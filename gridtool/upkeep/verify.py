"""`verify`: check a dataset's checksums and completeness, and on request every value against its sources."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.contents import contents_of
from gridtool.formats.detect import ContainerError, format_of
from gridtool.formats.format import Format, GridFormat
from gridtool.formats.registry import format_named
from gridtool.io.icechunk.repository import is_repository
from gridtool.io.paths import PathLike, Paths, local_folder, locate, locate_one
from gridtool.io.places import location, size_on_disk
from gridtool.io.source import Location
from gridtool.options import check_least
from gridtool.parity.repair import repair as heal
from gridtool.parity.verify import check_parity, refuse_lost_manifest
from gridtool.runtime.memory_cap import capped
from gridtool.runtime.threads import Progress
from gridtool.sizes import parse_size
from gridtool.store.integrity import faults
from gridtool.store.manifest import Manifest
from gridtool.store.problems import Problem
from gridtool.upkeep.schedule import CheckSchedule

# Checksums need no NumPy, so whatever decodes values is imported only when it is used.

_NO_CHECKSUMS = "has no gridtool checksums, so only damage that stops it decoding is found"


@dataclass(frozen=True)
class Verification:
    path: str
    ok: bool
    checked_bytes: int
    compared_variables: int
    problems: list[Problem]
    notes: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)
    repair_read_bytes: int = 0  # read to rebuild the damage, once it was found


def verify(
    path: PathLike,
    *,
    ref: str | None = None,
    against: Paths | None = None,
    repair: bool = False,
    changed: bool = False,
    max_memory: int | str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    **recipe: Any,
) -> Verification:
    """Damage is reported in the result, not raised.

    `repair` heals it from the parity that `protect` made. `changed` checks only what has changed since it was
    last checked, and the tenth of the dataset that is longest unchecked.

    The sources in `against` go through the options that the store was converted with. A NetCDF file does
    not record those, so `recipe` takes `convert`'s options for choosing values, such as `vars` and `sel`.
    """
    check_least(1, workers=workers)
    # The ref is PATH's if that is a repository, and otherwise the sources'.
    is_own_ref = not (ref and against) or is_repository(location(path))
    place = locate_one(path, "verify", ref if is_own_ref else None)
    if repair or changed:
        dataset = local_folder(place, "--repair" if repair else "--changed")
    sources = locate(against, None if is_own_ref else ref) if against else []
    given = {}
    if sources or any(recipe.values()):
        from gridtool.recipe.recipe import Recipe

        given = Recipe.parse(**recipe).given
    try:
        result = _check(place, changed, bool(sources), workers, progress)
    except GridtoolError as error:
        if not repair:
            raise
        result = _report(place, [Problem(str(error))])  # a flipped bit can pass for a newer version
    if repair and not result.ok:
        healed = heal(dataset, workers, progress)
        if healed.repaired:
            result = _check(place, changed, bool(sources), workers, progress)
        result = replace(
            result,
            problems=result.problems + healed.problems,
            notes=result.notes + healed.notes,
            repaired=healed.repaired,
            repair_read_bytes=healed.read_bytes,
        )
    if sources and result.ok:
        from gridtool.upkeep.values import check_against

        cap_bytes = None if max_memory is None else parse_size(max_memory)
        with capped(cap_bytes):
            problems, notes, count = check_against(place, sources, given, cap_bytes, workers, progress)
        notes = result.notes + notes
        result = replace(result, ok=not problems, problems=problems, notes=notes, compared_variables=count)
    return result


def _check(
    place: Location, changed: bool, as_grid: bool, workers: int | None, progress: Progress | None
) -> Verification:
    try:
        if manifest := Manifest.at(place):
            return _check_objects(place, manifest, changed, workers, progress)
        if isinstance(place, Path) and place.is_dir():
            refuse_lost_manifest(place)
        format = format_of(place, GridFormat if as_grid else Format)
        note = f"{place} {_NO_CHECKSUMS}"
        problems = list(format.verify(place, workers, progress))
        return _report(place, problems) if format.has_checksums else _report(place, problems, note)
    except DamageError as error:
        return _report(place, [Problem(str(error))])
    except ContainerError:
        return _check_contents(place, workers, progress)


def _check_contents(place: Location, workers: int | None, progress: Progress | None) -> Verification:
    """Each grid in a folder or an archive, by itself."""
    try:
        found = contents_of([place], in_full=True, workers=workers)
    except DamageError as error:
        return _report(place, [Problem(str(error))])
    each = [_check(path, False, True, workers, progress) for path in found.paths]
    notes = [note for it in each for note in it.notes if not note.endswith(_NO_CHECKSUMS)]
    if any(note.endswith(_NO_CHECKSUMS) for it in each for note in it.notes):
        notes.append(f"{place} {_NO_CHECKSUMS}")
    return _report(place, [problem for it in each for problem in it.problems], *found.notes, *notes)


def _check_objects(
    place: Location, manifest: Manifest, changed: bool, workers: int | None, progress: Progress | None
) -> Verification:
    format = format_named(manifest.kind)
    schedule = CheckSchedule(place, manifest) if isinstance(place, Path) else None
    due = schedule.narrow() if schedule and changed else manifest
    found = [fault for fault in faults(due, workers, progress) if fault.key not in manifest.unsettled]
    problems = [Problem("an append was interrupted; run it again to finish it")] if manifest.unsettled else []
    if found:
        problems += {it.message: it for it in format.explain(manifest, found)}.values()
    if not schedule:
        return _report(place, problems)
    checked = check_parity(schedule.dataset, manifest, schedule.parity_is_due, workers)
    schedule.record({*manifest.unsettled, *(fault.key for fault in found)}, not checked.problems)
    result = _report(place, problems + checked.problems, *checked.notes)
    return replace(result, checked_bytes=schedule.due_bytes) if changed else result


def _report(place: Location, problems: list[Problem], *notes: str) -> Verification:
    return Verification(str(place), not problems, size_on_disk(place), 0, problems, list(notes))
