"""Create a destination, or extend one: check, lock, write the parts, publish."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gridtool.conversion.budget import Plan, make_plan
from gridtool.conversion.compare import differences
from gridtool.conversion.disk import check_disk
from gridtool.conversion.engine import Task
from gridtool.conversion.parts import write_parts
from gridtool.conversion.receipt import is_up_to_date
from gridtool.conversion.report import Status
from gridtool.conversion.target import Target
from gridtool.errors import GridtoolError
from gridtool.formats.schema import Json
from gridtool.formats.sink import Sink
from gridtool.grid.statistics import without_statistics
from gridtool.model.dataset import Dataset
from gridtool.sizes import format_size
from gridtool.storage.checksums import Extent, digest
from gridtool.storage.extending import extend, finish_extending
from gridtool.storage.files import stamp
from gridtool.storage.manifest import to_json
from gridtool.storage.receipt import write_receipt
from gridtool.storage.staging import Staging, check_replaceable, staging_folder, staging_for
from gridtool.storage.threads import Progress


@dataclass(frozen=True)
class Outcome:
    status: Status
    sink: Sink
    plan: Plan
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Run:
    sources: Sequence[Path]
    sources_stamp: str  # taken before they were opened
    dest: Path
    workers: int | None
    cap_bytes: int | None
    dry_run: bool
    progress: Progress | None

    def create(self, sink: Sink, overwrite: bool) -> Outcome:
        dest, plan, job = self.dest, self._plan(sink), self._job(sink)

        @cache
        def is_current(dest_stamp: str) -> bool:
            if is_up_to_date(dest, job, sink, self._first_difference, thorough=overwrite):
                return True
            check_replaceable(dest, overwrite, as_file=sink.product != ".")
            return False

        def is_settled() -> bool:
            return dest.exists() and is_current(stamp(dest))

        # Looking before locking lets a finished conversion pass in a read-only folder.
        if (self.dry_run or not staging_folder(dest.resolve()).exists()) and is_settled():
            outcome = Outcome("up to date", sink, plan)
        elif self.dry_run:
            outcome = Outcome("planned", sink, plan)
        else:
            with staging_for(dest) as staging:
                outcome = Outcome("up to date", sink, plan)
                if not is_settled():
                    outcome = Outcome("converted", sink, plan, self._write(sink, plan, staging, job))
                    staging.publish(sink.product)
        if not self.dry_run:
            write_receipt(dest, job)
        return outcome

    def append(self, dataset: Dataset, target: Target, recipe: Json) -> Outcome:
        from gridtool.conversion.append import plan_extension

        with nullcontext() if self.dry_run else staging_for(self.dest) as staging:
            finished = staging is not None and self.dest.is_dir() and finish_extending(staging)
            extension = plan_extension(self.dest, dataset, target, recipe, self._first_difference)
            sink, plan = extension.sink, self._plan(extension.sink, extension.changing)
            with closing(extension.old):
                if not extension.new_steps and not extension.manifest.unsettled:
                    return Outcome("appended" if finished else "up to date", sink, plan)
                if staging is None:
                    return Outcome("planned", sink, plan)
                job = self._job(sink) + extension.manifest.document["sums"]
                notes = self._write(sink, plan, staging, job, extension.needs, extension.kept_extents)
                metadata = list(sink.content().get("metadata", ()))
                extend(staging, extension.manifest, extension.in_place, metadata, extension.redefined)
        return Outcome("appended", sink, plan, notes)

    def _plan(self, sink: Sink, names: Iterable[str] | None = None) -> Plan:
        layouts = sink.layouts if names is None else {name: sink.layouts[name] for name in names}
        return make_plan(sink.dataset, layouts, self.workers, self.cap_bytes)

    def _job(self, sink: Sink) -> str:
        """Equal for two runs that would write the same bytes."""
        return digest(to_json([sink.kind, sink.content(), self.sources_stamp]))

    def _first_difference(self, expected: Dataset, found: Dataset) -> str | None:
        # Statistics follow from the values, and their last bits depend on the order of summing.
        expected = without_statistics(expected)
        with closing(
            differences(expected, found, self.workers, self.cap_bytes, self.dest.parent, self.progress)
        ) as each:
            return next((difference.name for difference in each), None)

    def _write(
        self,
        sink: Sink,
        plan: Plan,
        staging: Staging,
        job: str,
        needs: Callable[[Task], bool] = lambda task: True,
        kept: Sequence[Extent] = (),
    ) -> tuple[str, ...]:
        """Stage the whole result, of which the store has `kept` already. Returns notes."""
        staging.check_distinct([*sink.dataset.variables, *sink.dataset.groups] if sink.product == "." else ())
        staging.begin(job)
        resumed_bytes = sum(extent.length for extent in staging.extents)
        check_disk(self.dest, sink, plan, needs, resumed_bytes)
        write_parts(sink, plan, staging, needs, self.progress)
        sink.finish(staging.root, [*kept, *staging.extents])
        if stamp(*self.sources) != self.sources_stamp:
            raise GridtoolError(f"{sink.dataset.name} changed while it was being converted; run again")
        return (f"resumed, with {format_size(resumed_bytes)} written already",) if resumed_bytes else ()
