"""`bench`: plan the reads, make the layouts, race the methods, and judge the results."""

import math
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from itertools import count, product
from pathlib import Path
from time import perf_counter
from typing import cast

from gridtool import options
from gridtool.benchmark import findings, gates
from gridtool.benchmark.epochs import EpochKind
from gridtool.benchmark.export import check_export, write_export
from gridtool.benchmark.grids import GridKind
from gridtool.benchmark.kind import BASELINE, BenchSettings, Kind, MethodInput, ReadTask, Skip, spread
from gridtool.benchmark.local_copies import as_local_files, needs_copy, without_indexes
from gridtool.benchmark.packs import PackKind
from gridtool.benchmark.race import STATES, Race
from gridtool.benchmark.record import (
    Report,
    Result,
    Skipped,
    describe_machine,
    filesystem_of,
    library_versions,
)
from gridtool.benchmark.texts import TextKind
from gridtool.benchmark.trial import OutOfTimeError, Remote, isolated
from gridtool.benchmark.workspace import open_workspace
from gridtool.errors import GridtoolError
from gridtool.io.paths import PathLike, Paths, as_shown, local_path, locate
from gridtool.io.places import size_on_disk
from gridtool.io.source import Location
from gridtool.options import Names, check_least
from gridtool.runtime.machine import available_bytes, usable_cores
from gridtool.runtime.threads import Progress
from gridtool.sizes import format_size, parse_size
from gridtool.store.typed import Json

# The first that accepts a source takes it.
KINDS: list[type[Kind]] = [GridKind, TextKind, PackKind, EpochKind]

_USUAL_REPEAT, _USUAL_BUDGET_S, _USUAL_TOLERANCE = 5, 1.5, 25
# Of half a minute, this leaves time to start and to clean up.
_ALLOWED_S = 27
# Conversions and further samples are begun only within this share of that.
_STARTING_SHARE = 0.88
# Of very many files, so many are looked at to tell their kind.
_SNIFFED_FILES = 200
# The baseline's values, a method's values, its cache or temporaries, and the copy that is compared.
_COPIES_IN_MEMORY = 4


def bench(
    sources: Paths | None = None,
    *,
    workload: Names = None,
    method: Names = None,
    steps: int = 24,
    compute_ms: float = 50,
    repeat: int | None = None,
    budget: float | None = None,
    limit: int | str | None = None,
    ref: str | None = None,
    index_dir: PathLike | None = None,
    seed: int = 0,
    workers: int | None = None,
    work_dir: PathLike | None = None,
    export: Paths = (),
    require: Names = None,
    baseline: PathLike | None = None,
    tolerance: float | None = None,
    progress: Progress | None = None,
) -> Report:
    """Time the methods on the workloads, by default all of each. The options are those of `gridtool bench`.

    `traditional` always runs, since speed-ups and values are measured against it. Wrong values and missed
    gates do not raise; they go in the report's `failures`, and make its `ok` false. So do gates on rows
    that were not proven cold, which go in `unjudged`.
    """
    started = perf_counter()
    check_least(1, steps=steps, repeat=repeat, workers=workers)
    check_least(0, seed=seed, compute_ms=compute_ms, budget=budget, tolerance=tolerance)
    # An unset shell variable must not leave a job that looks gated and is not.
    if not baseline and (baseline, tolerance) != (None, None):
        raise GridtoolError(
            "--baseline needs the JSON file of an earlier run, and --tolerance needs --baseline"
        )
    if (tolerance := _USUAL_TOLERANCE if tolerance is None else tolerance) >= 100:
        raise GridtoolError(f"--tolerance is a percentage below 100, but is {tolerance:g}")
    given = options.as_given(() if sources is None else sources)
    paths, given = [] if sources is None else without_indexes(locate(given, ref)), as_shown(given)
    local = [it for it in paths if isinstance(it, Path)]
    bounds = gates.parse_requirements(require)
    sniffed = [*paths[:1], *spread(paths[1:], _SNIFFED_FILES)]
    named = [*options.names(method), *(it.row.split(":")[1] for it in bounds if paths)]
    kind_type = _kind_for(sniffed, options.names(workload), named)
    workloads = _choose("--workload", workload, kind_type.workloads)
    methods = list(dict.fromkeys([BASELINE, *_choose("--method", method, kind_type.methods)]))
    rows = _row_names(workloads, methods)
    gates.require_rows(bounds, rows, "check its names against --workload and --method")
    exports = [local_path(it) for it in options.as_given(export)]
    old = [] if baseline is None else [local_path(baseline)]
    for path in exports:
        check_export(path, local + old)
    if index_dir is not None and kind_type not in (TextKind, EpochKind):
        raise GridtoolError("--index-dir is for the indexes of text files; leave it out")
    limit_bytes, is_brief = _extent(kind_type, limit, old, is_gated=bool(bounds))
    allowed_s = _ALLOWED_S if is_brief and budget is None and not (repeat or old) else None
    if budget is None and not repeat:
        budget = _USUAL_BUDGET_S / (len(workloads) if is_brief and not old else 1)
    repeat, workers = repeat or _USUAL_REPEAT, workers or usable_cores()
    folder = None if index_dir is None else str(index_dir)
    settings = BenchSettings(
        steps, compute_ms, seed, workers, limit_bytes, repeat, budget, folder, ref, is_brief, allowed_s
    )
    careful = [it for it in methods if kind_type.methods[it].is_careful]
    turns = count(1)

    def advance() -> None:
        if progress:
            progress(next(turns), len(workloads) * len(methods) * repeat)

    if work_dir and any(local_path(work_dir).resolve().is_relative_to(it.resolve()) for it in local):
        raise GridtoolError(f"--work-dir {work_dir} lies inside a source, and sources are never changed")
    with open_workspace(work_dir, local[0] if local else None) as workspace, ExitStack() as processes:
        is_streamed = not any(map(needs_copy, sniffed))
        files = (
            cast(list[Path], paths) if is_streamed else as_local_files(paths, workspace.folder, limit_bytes)
        )
        kind = kind_type(given, files, settings, workspace)
        if files != paths:
            kind.notes.append("every method reads local copies, so downloading and unpacking are not timed")
        skipped: list[Skipped] = []

        def skip(workload: str, names: list[str], reason: str) -> None:
            gates.require_rows(bounds, rows - _row_names([workload], names), reason)
            skipped.extend(Skipped(workload, name, reason) for name in names)
            for _ in range(repeat * len(names)):
                advance()

        tasks: dict[str, ReadTask] = {}
        for name in workloads:
            if isinstance(planned := kind.task(name), Skip):
                skip(name, methods, planned.reason)
            else:
                tasks[name] = planned
        if not tasks:
            raise GridtoolError(f"--workload {workloads[0]} cannot be timed: {skipped[0].reason}")
        _refuse_if_too_large(max(task.nbytes for task in tasks.values()))
        header: Json = {
            "machine": describe_machine(),
            "versions": library_versions(),
            "source": {
                "kind": kind.name,
                "paths": given,
                "stored_bytes": (is_streamed and kind.stored_bytes)
                or size_on_disk(*(paths if local == paths else files)),
                "filesystem": filesystem_of(local[0] if local else workspace.folder),
                **kind.describe(),
            },
            "settings": asdict(kind.settings),
            "workloads": {name: task.description for name, task in tasks.items()},
        }
        for path in old:
            bounds += gates.baseline_gates(path, tolerance, header, _row_names(tasks, methods))
        results: list[Result] = []
        verdicts = []
        last_start = started + _STARTING_SHARE * (allowed_s or math.inf)

        @cache
        def process_of(method: str) -> Remote:
            remote = processes.enter_context(isolated())
            remote.deadline = allowed_s and started + allowed_s
            return remote

        def race_of(name: str, share: float) -> Race:
            entries: dict[str, MethodInput] = {}
            for each in methods:
                if perf_counter() > last_start:
                    raise OutOfTimeError
                if isinstance(entry := kind.enter(each, name), Skip):
                    skip(name, [each], entry.reason)
                else:
                    entries[each] = entry
            # Where `traditional` is faster than the careful ways, it is the best without gridtool.
            race = Race(kind, name, tasks[name], entries, careful and [BASELINE, *careful])
            race.run(process_of, advance, last_start, share)
            return race

        for done, name in enumerate(tasks):
            try:
                race = race_of(name, 1 / (len(tasks) - done))
            except OutOfTimeError:
                reason = "half a minute was too short; name fewer with --workload, or pass --repeat"
                if not results:
                    raise GridtoolError(
                        f"{name} cannot be timed in half a minute; pass --repeat 1 to let it take longer"
                    ) from None
                skipped[:] = [it for it in skipped if it.workload != name]
                for each in list(tasks)[done:]:
                    skip(each, methods, reason)
                    del header["workloads"][each]
                break
            results += race.results()
            verdicts.append(race.verdict())
    wrong = [f"{row.name}: {row.mismatch} from {BASELINE}'s" for row in results if row.mismatch]
    missed, unjudged = gates.judge(bounds, results)
    report = Report(
        **header,
        layouts=list(workspace.layouts.values()),
        results=results,
        skipped=skipped,
        verdicts=list(filter(None, verdicts)),
        notes=kind.notes,
        warnings=list(findings.warnings(results, {it.row for it in bounds})),
        failures=wrong + missed,
        unjudged=unjudged,
    )
    for path in exports:
        write_export(report, path)
    return report


def _extent(kind: type[Kind], limit: int | str | None, old: list[Path], is_gated: bool) -> tuple[int, bool]:
    """How many bytes to time, and whether the run is brief. A gate keeps the work that it was set on."""
    if limit is not None:
        check_least(1, limit=(limit_bytes := parse_size(limit)))
        return limit_bytes, False
    if old:
        return gates.extent_of(old[0])
    return parse_size(
        kind.default_limit if is_gated else kind.brief_limit or kind.default_limit
    ), not is_gated


def _kind_for(paths: list[Location], workloads: list[str], methods: list[str]) -> type[Kind]:
    """The names that were asked for say which kind of data to generate, and how to take a folder of text."""
    if "epoch" in workloads:
        if len(set(workloads)) > 1:
            raise GridtoolError("--workload epoch has methods of its own, so run it by itself")
        return EpochKind
    fitting = [it for it in KINDS if {*workloads} <= {*it.workloads} and {*methods} <= {*it.methods}]
    if not paths:
        return next(iter(fitting), KINDS[0])
    if fitting[:1] == [PackKind] and isinstance(paths[0], Path) and PackKind.accepts(paths[0]):
        return PackKind
    kind, *others = dict.fromkeys(
        GridKind
        if needs_copy(path)
        else next(it for it in KINDS if it.accepts(path))
        if isinstance(path, Path)
        else TextKind
        for path in paths
    )
    if others:
        raise GridtoolError(f"bench takes one kind of source, but was given {kind.name} and {others[0].name}")
    return kind


def _choose(option: str, chosen: Names, known: Collection[str]) -> list[str]:
    """The chosen names in their usual order."""
    names = set(options.names(chosen) or known)
    if unknown := names - set(known):
        raise GridtoolError(f"{option} {min(unknown)!r} is unknown; choose from {', '.join(known)}")
    return [name for name in known if name in names]


def _row_names(workloads: Iterable[str], methods: Iterable[str]) -> set[str]:
    return set(map(":".join, product(workloads, methods, STATES)))


def _refuse_if_too_large(nbytes: int) -> None:
    needed, free = _COPIES_IN_MEMORY * nbytes, available_bytes()
    if needed > free:
        raise GridtoolError(
            f"timing a read of {format_size(nbytes)} needs {format_size(needed)}"
            f" of memory, and {format_size(free)} is free; lower --steps or --limit"
        )
