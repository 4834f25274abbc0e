"""`convert`: open, plan, write, publish."""

from contextlib import closing
from functools import partial
from pathlib import Path
from time import perf_counter

from gridtool import options
from gridtool.conversion.budget import Plan, make_plan
from gridtool.conversion.disk import check_disk, estimated_bytes
from gridtool.conversion.engine import Engine
from gridtool.conversion.receipt import is_up_to_date, write_receipt
from gridtool.conversion.report import Conversion, Status, variable_reports
from gridtool.conversion.target import Target, kind_of
from gridtool.errors import GridtoolError
from gridtool.formats.sink import Sink
from gridtool.grid.sources import open_sources
from gridtool.options import Names, Pairs
from gridtool.storage.checksums import digest
from gridtool.storage.files import size_on_disk, stamp
from gridtool.storage.manifest import to_json
from gridtool.storage.paths import PathLike, Paths, expand
from gridtool.storage.staging import Staging, check_replaceable, check_separate, staging_for
from gridtool.storage.threads import Progress


def convert(
    sources: Paths,
    dest: PathLike,
    *,
    to: str | None = None,
    access: str = "maps",
    chunks: Pairs = None,
    codec: str | None = None,
    vars: Names = None,
    workers: int | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Conversion:
    """Rechunk `sources` into `dest`. The options are those of `gridtool convert`."""
    started, dest, paths = perf_counter(), Path(dest).expanduser(), expand(sources)
    target = Target(kind_of(dest, to), access, options.pairs("--chunks", chunks, int, "time=24"), codec, 3)
    check_separate(dest, paths)
    before = stamp(*paths)
    with closing(open_sources(paths, options.names(vars))) as dataset:
        sink = target.sink(dataset)
        plan = make_plan(sink.dataset, sink.layouts, workers)
        job = digest(to_json([sink.kind, sink.content(), before]))
        status: Status = "planned" if dry_run else "converted"
        if dest.exists() and is_up_to_date(dest, job, sink, plan, overwrite, progress):
            status = "up to date"
        elif dest.exists():
            check_replaceable(dest, overwrite)
        if status == "converted":
            with staging_for(dest) as staging:
                staging.begin(job)
                check_disk(dest, sink, plan)
                _write(sink, plan, staging, progress)
                if stamp(*paths) != before:
                    raise GridtoolError(f"{dataset.name} changed while it was being converted; run again")
                staging.publish(sink.product)
        if not dry_run:
            write_receipt(dest, job)
        return Conversion(
            dest=str(dest),
            to=sink.kind,
            status=status,
            codec=str(target.compression),
            variables=variable_reports(sink, plan),
            sources=len(paths),
            source_bytes=size_on_disk(*paths),
            value_bytes=sink.dataset.nbytes,
            stored_bytes=estimated_bytes(sink) if status == "planned" else size_on_disk(dest),
            peak_bytes=plan.peak_bytes,
            spill_bytes=plan.spill_bytes,
            seconds=perf_counter() - started,
            notes=sink.dataset.notes,
        )


def _write(sink: Sink, plan: Plan, staging: Staging, progress: Progress | None) -> None:
    write = partial(sink.write, staging.root)
    engine = Engine(plan.routes, write, lambda task: str(task) not in staging.done, staging.home, progress)
    with closing(engine.run()) as results:
        for task, extents in results:
            staging.record(str(task), extents, durable=sink.product == ".")
    sink.finish(staging.root, [extent for extents in staging.done.values() for extent in extents])
