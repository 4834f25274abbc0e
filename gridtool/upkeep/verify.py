"""`verify`: check a dataset's checksums and completeness, and on request every value against its sources."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.builtin import TextFormat
from gridtool.formats.contents import contents_of
from gridtool.formats.corpus import corpus_of
from gridtool.formats.detect import ContainerError, format_of
from gridtool.formats.format import Format, GridFormat
from gridtool.formats.registry import format_named
from gridtool.io.guard import clear_dead_lock
from gridtool.io.icechunk.markers import is_repository
from gridtool.io.paths import Paths, listed, local_folder, locate
from gridtool.io.places import location, size_on_disk
from gridtool.io.source import Location
from gridtool.options import Names, check_least
from gridtool.parity.repair import repair as heal
from gridtool.parity.verify import check_parity, refuse_lost_manifest
from gridtool.runtime.memory_cap import capped
from gridtool.runtime.threads import Progress
from gridtool.sizes import parse_size
from gridtool.store.integrity import faults
from gridtool.store.manifest import Manifest
from gridtool.store.problems import Problem
from gridtool.upkeep.coverage import Coverage
from gridtool.upkeep.requirements import parse_requirements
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
    coverage: Coverage | None = None  # of a grid, by the sources in `against`
    requirements: list[str] = field(default_factory=list)  # that were judged


def verify(
    path: Paths,
    *,
    ref: str | None = None,
    against: Paths | None = None,
    require: Names = None,
    repair: bool = False,
    changed: bool = False,
    index_dir: str | Path | None = None,
    max_memory: int | str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    **recipe: Any,
) -> Verification:
    """Damage and unmet requirements are reported in the result, not raised.

    `repair` heals damage from the parity that `protect` made. `changed` checks only what has changed since it
    was last checked, and the tenth of the dataset that is longest unchecked.

    The sources in `against` go through the options that the store was converted with. A NetCDF file does
    not record those, so `recipe` takes `convert`'s options for choosing values, such as `vars` and `sel`.
    Without `against`, those choose what `require` is about, and `path` may be several files.
    """
    check_least(1, workers=workers)
    if against is not None and not against:
        raise GridtoolError("against names no sources, so nothing would be compared")
    requirements = parse_requirements(require)
    on_data = [it for it in requirements if it.kind != "compared"]
    on_share = [it for it in requirements if it.kind == "compared"]
    if on_share and not against:
        raise on_share[0].refusal("it needs --against")
    # The ref is PATH's if that is a repository, and otherwise the sources'.
    is_own_ref = not (ref and against) or is_repository(location(listed(path)[0]))
    # A repository's checksums are found only through its snapshot.
    place, *others = places = locate(path, ref if is_own_ref else None, must_ask=len(listed(path)) == 1)
    if not (against or repair or changed or requirements) and (corpus := corpus_of(places)):
        found_in = corpus.problems(workers, progress, index_dir)
        return Verification(corpus.name, not found_in, sum(corpus.sizes), 0, found_in, corpus.notes)
    if others and (against or repair or changed or not on_data):
        raise GridtoolError(f"{others[0]}: verify takes one dataset at a time")
    if repair or changed:
        dataset = local_folder(place, "--repair" if repair else "--changed")
    sources = locate(against, None if is_own_ref else ref) if against else []
    cap_bytes = None if max_memory is None else parse_size(max_memory)
    given = {}
    if sources or any(recipe.values()):
        from gridtool.recipe.recipe import Recipe

        given = Recipe.parse(**recipe).given
    # What has no checksums is checked by decoding it, which the pass for the requirements does anyway.
    unsummed = {it for it in places if on_data and not _is_store(it)}

    def check() -> Verification:
        if index_dir and not (sources or requirements or _is_store(place)):
            return _report(place, list(TextFormat(index_dir).verify(place, workers, progress)))
        each = [
            _report(it, []) if it in unsummed else _check(it, changed, bool(sources), workers, progress)
            for it in places
        ]
        problems = [problem for it in each for problem in it.problems]
        name = str(place) + f" and {len(others):,} more" * bool(others)
        notes = [note for it in each for note in it.notes]
        return Verification(name, not problems, sum(it.checked_bytes for it in each), 0, problems, notes)

    try:
        result = check()
    except GridtoolError as error:
        if not repair:
            raise
        result = _report(place, [Problem(str(error))])  # a flipped bit can pass for a newer version
    if repair and not result.ok:
        healed = heal(dataset, workers, progress)
        if healed.repaired or not healed.problems:  # another run may have been quicker
            result = check()
        result = replace(
            result,
            problems=result.problems + healed.problems,
            notes=result.notes + healed.notes,
            repaired=healed.repaired,
            repair_read_bytes=healed.read_bytes,
        )
    elif repair:
        clear_dead_lock(dataset.resolve())
    if not result.ok or not (sources or requirements):
        return result
    problems: list[Problem] = []
    with capped(cap_bytes):
        try:
            if on_data:
                from gridtool.upkeep.gates import check_requirements

                own = {} if sources else given
                problems += check_requirements(
                    places, on_data, own, bool(unsummed), cap_bytes, workers, progress
                )
        except DamageError as error:
            return replace(result, ok=False, problems=[Problem(str(error))])
        if sources:
            from gridtool.upkeep.values import check_against

            found = check_against(place, sources, given, cap_bytes, workers, progress, index_dir)
            share, notes = found.coverage, result.notes + found.notes
            if not share or share.share == 1:  # the comparison finds what checksums would
                notes = [it for it in notes if not it.endswith(_NO_CHECKSUMS)]
            result = replace(result, notes=notes, compared_variables=found.variables, coverage=share)
            problems += found.problems
            problems += [
                Problem(f"the sources cover only {share} ({it.text})")
                for it in on_share
                if share and share.share < float(it.limit)
            ]
    return replace(result, ok=not problems, problems=problems, requirements=[it.text for it in requirements])


def _is_store(place: Location) -> bool:
    """Whether it has a manifest, has lost one, or is a folder that holds a store."""
    try:
        if Manifest.at(place):
            return True
        if not (isinstance(place, Path) and place.is_dir()):
            return False
        refuse_lost_manifest(place)
        return any(Manifest.at(it) for it in contents_of([place]).paths)
    except GridtoolError:
        return True  # for the full check to explain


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
        is_compared_as_rows = as_grid and isinstance(format, GridFormat) and format.is_tabular
        problems = [] if is_compared_as_rows else list(format.verify(place, workers, progress))
        notes = ([] if format.has_checksums else [note]) + ([] if problems else format.doubts(place))
        return _report(place, problems, *notes)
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
    problems = [Problem("an append or update was interrupted; run it again")] if manifest.unsettled else []
    if found:
        problems += {it.message: it for it in format.explain(manifest, found)}.values()
    if not schedule:  # the size of a repository would count its whole history
        checked_bytes = sum(it.length for extents in manifest.objects.values() for it in extents)
        return Verification(str(place), not problems, checked_bytes, 0, problems)
    checked = check_parity(schedule.dataset, manifest, schedule.parity_is_due, workers)
    schedule.record({*manifest.unsettled, *(fault.key for fault in found)}, not checked.problems)
    result = _report(place, problems + checked.problems, *checked.notes)
    return replace(result, checked_bytes=schedule.due_bytes) if changed else result


def _report(place: Location, problems: list[Problem], *notes: str) -> Verification:
    return Verification(str(place), not problems, size_on_disk(place), 0, problems, list(notes))
