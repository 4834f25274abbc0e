"""`convert`: from options to a report of what it did, or would do."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter

from gridtool import options
from gridtool.conversion.budget import Plan, estimated_bytes
from gridtool.conversion.changes import Changes
from gridtool.conversion.cluster import connect
from gridtool.conversion.target import Target, dest_format
from gridtool.conversion.writing import Run, Status
from gridtool.errors import GridtoolError, OccupiedError
from gridtool.formats.contents import Contents, contents_of, is_plain_folder
from gridtool.formats.index.files import indexes_among
from gridtool.formats.netcdf.links import linked_paths
from gridtool.formats.references.targets import targets_of
from gridtool.formats.registry import is_flat
from gridtool.formats.schema import dtype_name
from gridtool.formats.sink import Sink
from gridtool.formats.table.options import Room
from gridtool.io.paths import PathLike, Paths, locate
from gridtool.io.places import location, place_of, size_on_disk, stamp_and_version
from gridtool.io.source import Location
from gridtool.io.stamp import again_if_touched
from gridtool.model.boxes import Shape
from gridtool.model.dataset import base_name
from gridtool.options import Pairs
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.sources import Opening, prepare
from gridtool.recipe.tables import are_tables
from gridtool.runtime.memory_cap import capped
from gridtool.runtime.threads import Progress
from gridtool.sizes import MiB, parse_size
from gridtool.store.integrity import parity_path
from gridtool.store.manifest import Manifest
from gridtool.store.staging import check_separate
from gridtool.store.upload import local_place


@dataclass(frozen=True)
class VariableReport:
    name: str
    dims: tuple[str, ...]
    shape: Shape
    dtype: str
    chunks: Shape | None  # None in the raw layout
    order: str
    passes: int
    stage: str  # where values wait between two passes: "none", "memory" or "spill"
    codec: str


@dataclass(frozen=True)
class Conversion:
    dest: str
    to: str
    status: Status
    codec: str
    variables: list[VariableReport]
    sources: int
    source_bytes: int | None  # a size is None where it would take a long listing
    value_bytes: int
    stored_bytes: int | None  # an estimate, in a dry run
    peak_bytes: int  # as planned
    spill_bytes: int
    seconds: float
    notes: tuple[str, ...]
    changes: Changes | None = None  # under `append` or `update`


def _variable_reports(sink: Sink, plan: Plan) -> list[VariableReport]:
    return [
        VariableReport(
            name=name,
            dims=tuple(map(base_name, variable.dims)),
            shape=variable.shape,
            dtype=dtype_name(variable.dtype),
            chunks=None if is_flat(sink.kind) else sink.layouts[name].chunks,
            order=sink.layouts[name].order,
            passes=1 if route.stage == "none" else 2,
            stage=route.stage,
            codec=str(sink.layouts[name].compression),
        )
        for name, variable in sink.dataset.variables.items()
        if (route := plan.routes.get(name))
    ]


def _size(store: Location) -> int:
    """Of a repository, only the commit's objects count, and not its history."""
    if place_of(store).can_commit and (manifest := Manifest.at(store)):
        return sum(it[-1].stop for it in manifest.objects.values() if it)
    return size_on_disk(store)


def _advised(result: Conversion, target: Target) -> Conversion:
    """With a note, if the store is larger than its source and a codec could mend that."""
    source, stored, codec = result.source_bytes or 0, result.stored_bytes or 0, target.compression
    can_shrink = "small" in target.format.codecs and not codec.varies and codec.name != "none"
    if not (can_shrink and source and stored > max(1.05 * source, MiB)):
        return result
    note = (
        f"the store is {stored / source:.2f}x the size of its source; "
        "--codec small usually takes far less, but fewer programs can read it"
    )
    return replace(result, notes=(*result.notes, note))


@again_if_touched
def convert(
    sources: Paths,
    dest: PathLike,
    *,
    ref: str | None = None,
    to: str | None = None,
    access: str = "maps",
    chunks: Pairs = None,
    codec: str | None = None,
    zarr_format: int = 3,
    max_memory: int | str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    append: bool = False,
    update: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    index_dir: PathLike | None = None,
    progress: Progress | None = None,
    **recipe: object,
) -> Conversion:
    """Rechunk `sources` into `dest`. The options are those of `gridtool convert`.

    `recipe` takes the ones that choose values, such as `vars` or `keepbits`, and those for tables.
    """
    options.check_least(1, workers=workers)
    started, place, paths = perf_counter(), location(dest), locate(sources, ref)
    if not place_of(place).is_writable:
        raise GridtoolError(
            f"{place}: nothing can be written to {place_of(place).noun}; give a local DEST or one in a bucket"
        )
    edits = append or update
    format = dest_format(place, to)
    stored = format.destination(place)
    if not (place_of(stored).can_rename or place_of(stored).can_commit) and (edits or overwrite):
        raise GridtoolError(
            f"{place}: {place_of(place).noun} cannot rename, so it takes no --overwrite, --update or "
            "--append; give a new DEST, or one that ends in .icechunk"
        )
    if append and overwrite:
        raise GridtoolError("--append extends DEST and --overwrite replaces it; choose one")
    if update and (append or overwrite):
        raise GridtoolError("--update changes DEST in its own way; leave out --append and --overwrite")
    lengths = options.pairs("--chunks", chunks, int, "time=24")
    # Over a network, smaller beats faster to decode.
    codec = codec or ("zstd" if place_of(place).latency_s else None)
    target = Target(format, access, lengths, codec, int(zarr_format), edits, update)
    chosen = Recipe.parse(**target.complete(recipe))
    if edits:
        chosen = chosen.with_remembered(stored)
    folders = [path for path in paths if is_plain_folder(path, place)]
    around = {it for it in folders if str(place.resolve()).startswith(f"{it.resolve()}/")}
    check_separate(place, [path for path in paths if path not in around])
    cap_bytes = None if max_memory is None else parse_size(max_memory)
    with capped(cap_bytes), ExitStack() as opened:
        cluster = opened.enter_context(connect(scheduler)) if scheduler else None
        if cluster:
            paths = [path.absolute() for path in paths]
            if are_tables(paths, chosen):
                raise GridtoolError(f"{paths[0]}: a table is parsed on this machine; leave out --scheduler")
            cluster.check_sees([paths[0], paths[-1]])
        found = Contents(paths)
        if folders:  # whose other files, such as DEST or a log, may change meanwhile
            found = contents_of(paths, local_place(place).parent, True, workers, place)
            check_separate(place, paths := found.paths)
        run = Run(paths, *stamp_and_version(*paths), stored, workers, cap_bytes, dry_run, progress, cluster)
        recovered = run.recover()
        room = Room(run.scratch_folder, cap_bytes, index_dir)
        extends, cadence = edits and stored.exists(), None
        if extends and chosen.accumulate:
            from gridtool.conversion.editing.steps import cadence_of

            cadence = cadence_of(stored, chosen.concat_dim)
        mapper = cluster.map if cluster else None
        source = prepare(
            paths,
            chosen,
            Opening(
                as_series=edits,
                in_full=True,
                workers=workers,
                room=room,
                spread=mapper,
                cadence=cadence,
                store=stored if extends else None,
            ),
        )
        dataset = source.dataset
        target = replace(target, lineage=source.lineage, sums=source.sums, static=source.static)
        opened.callback(dataset.close)
        target.check_types(dataset)
        check_separate(place, [*linked_paths(dataset), *(it.where for it in targets_of(dataset) if it.path)])
        for indexed in indexes_among(dataset.files):
            check_separate(
                place,
                [
                    it
                    for it in indexed.locations()
                    if str(it).startswith((str(place.absolute()), str(place.resolve())))
                ],
            )
        if extends:
            status, sink, plan, notes, changes = run.append(dataset, target, chosen)
        else:
            sink = target.sink(dataset, chosen.given)
            if edits and not dry_run:
                from gridtool.conversion.editing.steps import first_fingerprints

                sink.fingerprints = first_fingerprints(dataset, chosen.concat_dim, chosen.overlap, workers)
            try:
                status, sink, plan, notes, changes = run.create(sink, target, overwrite)
            except OccupiedError:
                if edits:  # the usual advice, --overwrite, would lose that run's steps
                    raise GridtoolError(f"another run has just created {place}; run this one again") from None
                raise
            changes = Changes.of_whole(dataset, chosen.concat_dim) if edits else None
        if recovered:
            status = "updated" if status == "up to date" else status
            notes = "finished an update that was interrupted", *notes
        if isinstance(place, Path) and not dry_run and parity_path(place).exists():
            from gridtool.parity.renewing import renew_parity

            notes = *notes, *renew_parity(place, workers, progress)
        result = Conversion(
            dest=str(place),
            to=sink.kind,
            status=status,
            codec=sink.codec
            or str(next((it.compression for it in sink.layouts.values()), target.compression)),
            variables=_variable_reports(sink, plan),
            sources=len(paths),
            source_bytes=size_on_disk(*paths) or None,
            value_bytes=dataset.nbytes,
            stored_bytes=estimated_bytes(sink)
            if status == "planned"
            else _size(format.destination(place)) or None,
            peak_bytes=plan.peak_bytes,
            spill_bytes=plan.spill_bytes,
            seconds=perf_counter() - started,
            notes=(*found.notes, *sink.dataset.notes, *notes),
            changes=changes,
        )
        # Only whole files that hold their own values can be compared with the store.
        is_elsewhere = indexes_among(dataset.files) or targets_of(dataset) or linked_paths(dataset)
        is_comparable = status == "converted" and not (chosen.given or is_elsewhere)
        return _advised(result, target) if is_comparable else result
