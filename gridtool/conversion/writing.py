"""Create a destination, or extend one: plan and write the parts, for `store` to publish."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from gridtool.conversion.budget import Machine, Plan, check_disk, make_plan
from gridtool.conversion.changes import Changes
from gridtool.conversion.cluster import Cluster
from gridtool.conversion.compare import differences
from gridtool.conversion.engine import Engine, PartWriter, Task, Wanted
from gridtool.conversion.relied_on import ReliedOn
from gridtool.conversion.smallest import with_codec_chosen
from gridtool.conversion.target import Target
from gridtool.errors import GridtoolError
from gridtool.formats.detect import open_path
from gridtool.formats.index.files import states_of
from gridtool.formats.references.targets import targets_of
from gridtool.formats.registry import grid_format
from gridtool.formats.sink import Sink
from gridtool.io.guard import restore
from gridtool.io.hashing import digest
from gridtool.io.places import SourceFile, container_of, place_of, stamp_and_version
from gridtool.io.source import Location
from gridtool.io.stamp import Sighting, TouchedError, is_rewritten, outdated, stamp_of
from gridtool.io.trees import snapshots_among, unsurveyed
from gridtool.model.boxes import Box, Tiling, whole
from gridtool.model.dataset import STACK, Dataset
from gridtool.model.layout import Layout
from gridtool.recipe.choose import drop
from gridtool.recipe.computing.moments import Moments
from gridtool.recipe.computing.statistics import LATER_STATISTICS, Statistic, tally_of, without_statistics
from gridtool.recipe.recipe import Recipe
from gridtool.runtime.machine import available_bytes, keep_scratch_memory, usable_cores
from gridtool.runtime.threads import Progress, thread_map
from gridtool.sizes import format_size
from gridtool.store.checksums import Extent
from gridtool.store.editing import commit, finish
from gridtool.store.manifest import PENDING
from gridtool.store.publish import Job, publish, staging_at
from gridtool.store.staging import Staging
from gridtool.store.typed import to_json
from gridtool.store.upload import local_place

Status = Literal["converted", "appended", "updated", "up to date", "planned"]


class Outcome(NamedTuple):
    status: Status
    sink: Sink
    plan: Plan
    notes: tuple[str, ...] = ()
    changes: Changes | None = None  # of an edit


def _files_of(dataset: Dataset) -> list[Sighting]:
    """These include the files that a source only names, such as the parts of a virtual dataset."""
    return [it for file in dataset.files if isinstance(file, SourceFile) for it in file.sightings]


def _observed(sink: Sink, staging: Staging) -> Iterator[tuple[Box, Moments | None]]:
    """In the order of the stack's parts, not of finishing, so that the bytes do not depend on the workers."""
    for part in Tiling.regular(whole(sink.dataset.variables[STACK].shape), sink.layouts[STACK].part).tiles():
        done = staging.done.get(str(Task(STACK, part)))
        yield part, Moments(np.array(done.findings)) if done else None


def _forms_of(sink: Sink) -> Iterator[Sink]:
    """A stack that lacks only the later statistics is finished too."""
    yield sink
    if tally_of(sink.dataset):
        earlier = copy(sink)
        vars(earlier).pop("metadata", None)
        earlier.dataset = drop(sink.dataset, list(LATER_STATISTICS))
        earlier.layouts = {name: it for name, it in sink.layouts.items() if name not in LATER_STATISTICS}
        yield earlier


def _names_of_files(sink: Sink) -> list[str]:
    return [*sink.dataset.variables, *sink.dataset.groups] if sink.product == "." else []


@dataclass(frozen=True)
class Run:
    sources: Sequence[Location]
    sources_stamp: str  # taken before they were opened
    sources_version: str  # the same, without their ctimes
    dest: Location
    workers: int | None
    cap_bytes: int | None
    dry_run: bool
    progress: Progress | None
    cluster: Cluster | None

    def recover(self) -> bool:
        """Put right what a killed run left of DEST. Returns whether that finished an update."""
        # Before anything asks whether DEST exists: an append must not start a new store in its place.
        restore(dest := local_place(self.dest))
        # Nor can anything open a store whose update was interrupted.
        if self.dry_run or not os.path.exists(dest / PENDING):
            return False
        with staging_at(self.dest) as staging:
            return finish(staging)

    @property
    def scratch_folder(self) -> Path:
        return local_place(self.dest).parent

    def create(self, sink: Sink, target: Target, overwrite: bool) -> Outcome:
        plan, notes, relied = self._settle(sink), list[str](), ReliedOn(sink.dataset)

        def same_values() -> bool:
            if (is_same := sink.has_values_of(self.dest)) is not None:
                return is_same
            with closing(open_path(self.dest)) as stored:
                return not self._first_difference(sink.dataset, stored)

        def write(staging: Staging) -> None:
            if target.sums and target.format.is_store:
                from gridtool.conversion.editing.scanning import Scanner
                from gridtool.conversion.editing.terms import first_terms

                scanner = Scanner(self.workers, self.cap_bytes, self.scratch_folder)
                sink.terms = first_terms(sink.dataset, target.lineage, target.sums, target.will_grow, scanner)
            notes.extend(self._write(sink, plan, staging, lambda task: True, (), relied))

        job = Job(
            self._job_id(sink, relied),
            write=write,
            same_layout=lambda: any(it.describes(self.dest) for it in _forms_of(sink)),
            same_values=same_values,
            older_layout=partial(sink.restates, self.dest),
            product=sink.product,
            names=_names_of_files(sink),
            file_names=grid_format(sink.kind).file_names,
        )
        if not publish(self.dest, job, overwrite, self.dry_run):
            return Outcome("up to date", sink, plan)
        return Outcome("planned" if self.dry_run else "converted", sink, plan, tuple(notes))

    def append(self, dataset: Dataset, target: Target, recipe: Recipe) -> Outcome:
        from gridtool.conversion.editing.extension import plan_extension
        from gridtool.conversion.editing.scanning import Scanner

        # As with `create`, a finished job passes in a read-only folder.
        if not (self.dry_run or os.access(self.scratch_folder, os.W_OK)):
            outcome = replace(self, dry_run=True).append(dataset, target, recipe)
            if outcome.status == "up to date":
                return outcome
        is_free = not (self.cap_bytes or self.cluster or self.dry_run)
        spare_bytes = available_bytes() // 8 if is_free else 0
        scanner = Scanner(self.workers, self.cap_bytes, self.scratch_folder, spare_bytes)
        done: Status = "updated" if target.revises else "appended"
        with nullcontext() if self.dry_run else staging_at(self.dest) as staging:
            finished = staging is not None and staging.dest.is_dir() and finish(staging)
            extension = plan_extension(self.dest, dataset, target, recipe, self._first_difference, scanner)
            sink, plan = extension.sink, self._settle(extension.sink, extension.changing)
            with closing(extension.old):
                if not extension.is_due:
                    return Outcome(done if finished else "up to date", sink, plan, (), extension.changes)
                if staging is None:
                    return Outcome("planned", sink, plan, (), extension.changes)
                relied = ReliedOn(sink.dataset)
                staging.begin(self._job_id(sink, relied) + extension.manifest.sums, _names_of_files(sink))
                notes = self._write(sink, plan, staging, extension.needs, extension.kept_extents, relied)
                commit(staging, extension.manifest, extension.patched(staging.extents), extension.keeps_cells)
        return Outcome(done, sink, plan, notes, extension.changes)

    def _settle(self, sink: Sink, names: Collection[str] | None = None) -> Plan:
        """Plan, and choose the codecs that `small` left open. Nothing is sampled unless the plan fits."""
        # Measured once: the plan has a reserve for what sampling leaves, so a cap that fitted still does.
        machine = self.cluster.machine(sink.dataset) if self.cluster else Machine.here()
        plan = self._plan(sink, names, machine)
        undecided = [name for name, it in sink.layouts.items() if it.compression.name == "small"]
        if not undecided:
            return plan
        workers = min((it.workers for it in plan.routes.values()), default=1)

        def choose(name: str) -> Layout:
            return with_codec_chosen(sink.dataset.variables[name].data, sink.layouts[name])

        chosen = list(thread_map(choose, undecided, 1 if self.cluster else workers))
        sink.layouts.update(zip(undecided, chosen, strict=True))
        return self._plan(sink, names, machine)

    def _plan(self, sink: Sink, names: Iterable[str] | None, machine: Machine) -> Plan:
        layouts = sink.layouts if names is None else {name: sink.layouts[name] for name in names}
        # A thread that uploads its part leaves its core idle meanwhile.
        workers = 2 * usable_cores() if place_of(self.dest).latency_s and not self.cluster else None
        return make_plan(
            sink.dataset,
            layouts,
            self.workers or workers,
            self.cap_bytes,
            machine,
            sink.part_copies,
            sink.finishing_bytes,
        )

    def _job_id(self, sink: Sink, relied: ReliedOn) -> str:
        """Equal for two runs that would write the same bytes."""
        sources: list[object] = [self.sources_stamp, _files_of(sink.dataset), *relied.indexed]
        sources += [it.version for it in targets_of(sink.dataset) if not it.sightings]
        sources += [it.id for it in snapshots_among(sink.dataset.files)]
        # What a cluster's workers read is not seen here.
        sources += [[it.state()] for it in unsurveyed(sink.dataset.files) if it.opened_as or self.cluster]
        job = digest(to_json([sink.kind, sink.content(), *sources]))
        return job + relied.token(local_place(self.dest), job)

    def _check_sources(self, dataset: Dataset, relied: ReliedOn) -> None:
        if states_of(dataset.files) != relied.indexed:  # the next run's reads tell whether it matters
            raise TouchedError(f"a file of {dataset.name} changed while it was being converted; run again")
        stale = outdated(_files_of(dataset))
        sources_stamp, version = stamp_and_version(*self.sources)
        if stale or sources_stamp != self.sources_stamp:
            is_edited = version != self.sources_version or any(
                is_rewritten(seen, stamp_of(path)) for path, seen in stale
            )
            error = GridtoolError if is_edited else TouchedError
            raise error(f"{dataset.name} changed while it was being converted; run again")

    def _first_difference(self, expected: Dataset, found: Dataset) -> str | None:
        # Statistics follow from the values, and their last bits depend on the order of summing.
        expected = without_statistics(expected)
        each = differences(expected, found, self.workers, self.cap_bytes, self.scratch_folder, self.progress)
        with closing(each):
            return next((difference.name for difference in each), None)

    def _write(
        self,
        sink: Sink,
        plan: Plan,
        staging: Staging,
        needs: Wanted,
        kept: Sequence[Extent],
        relied: ReliedOn,
    ) -> tuple[str, ...]:
        """Stage the whole result, of which the store has `kept` already. Returns notes."""
        resumed_bytes = staging.written_bytes
        if isinstance(folder := container_of(self.dest), Path):
            check_disk(folder, sink, plan, needs, resumed_bytes)
            if self.cluster:
                self.cluster.check_sees([staging.root])
        if not self.cap_bytes:  # it may hold on to 32 MB for each thread
            keep_scratch_memory()
        staging.declare(sink.metadata, kept)
        writer = PartWriter(sink, staging.output)
        relied.record(staging)

        def wanted(task: Task) -> bool:
            return needs(task) and str(task) not in staging.done

        def write(names: Iterable[str], cluster: Cluster | None, progress: Progress | None) -> None:
            routes = {name: plan.routes[name] for name in names}
            engine = Engine(routes, writer, wanted, staging.output.spill_folder, progress)
            with closing(cluster.write(engine, writer) if cluster else engine.run()) as results:
                for task, finished in results:
                    relied.record(staging)
                    staging.record(str(task), finished, durable=sink.product == ".")

        statistics = [name for name, route in plan.routes.items() if isinstance(route.source, Statistic)]
        write([name for name in plan.routes if name not in statistics], self.cluster, self.progress)
        if tally := tally_of(sink.dataset):
            tally.supply(sink.layouts[STACK].part[0], _observed(sink, staging), self.workers)
            sink.moments = tally.stored()
            write(statistics, None, None)
        sink.finish(staging.root, [*kept, *staging.extents])
        self._check_sources(sink.dataset, relied)
        return (f"resumed, with {format_size(resumed_bytes)} written already",) if resumed_bytes else ()
