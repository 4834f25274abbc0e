"""Read the headers that an index lacks, join all its files, and write it."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from gridtool.cache.sidecars import index_access
from gridtool.errors import GridtoolError
from gridtool.formats.builtin import INDEX
from gridtool.formats.detect import format_of
from gridtool.formats.format import GridFormat
from gridtool.formats.index.catalog import Catalog, home_of
from gridtool.formats.index.names import Names, scheme_of
from gridtool.formats.index.pages import Body, Span
from gridtool.formats.index.recording import Recording, record
from gridtool.formats.index.records import ROW, SPAN, Header, blob_of
from gridtool.formats.index.source import Entry, GridIndex
from gridtool.formats.sink import RECORD_ATTR
from gridtool.indexing.nodes import Serves, store_joined
from gridtool.indexing.sources import Changes
from gridtool.io.atomic import replacing
from gridtool.io.hashing import digest
from gridtool.io.places import before_forks, map_over, open_tree
from gridtool.io.source import Location
from gridtool.model import roles
from gridtool.model.dataset import Dataset
from gridtool.recipe.computing.statistics import STATISTICS, without_statistics
from gridtool.recipe.join.steps import GAP_NOTE
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.scan import BATCH_FILES, Spread
from gridtool.recipe.sources import Opening, prepare_sources
from gridtool.runtime.threads import Progress

# Notes that choosing or renaming variables leaves as they are.
_GENERAL_NOTES = (GAP_NOTE, "the files' global attributes differ")


def _record(where: Location, is_first: bool = False) -> Recording:
    if (format := format_of(where, GridFormat)).name not in INDEX.formats:
        raise GridtoolError(f"{where} is {format.title}, and only NetCDF and GRIB are indexed; leave it out")
    return record(format, where, is_first)


def _record_batch(paths: Sequence[Location]) -> list[Recording]:
    shared: dict[bytes, bytes] = {}  # so that they are pickled once
    each = map_over(_record, paths)
    return [Recording(it.identity, [shared.setdefault(blob, blob) for blob in it.blobs]) for it in each]


def _recordings(
    paths: list[Location], starts_index: bool, spread: Spread, progress: Progress | None
) -> Iterator[Recording]:
    # The first file goes alone, since it loads the libraries that the other processes should inherit.
    first = [_record(it, starts_index) for it in paths[:1]]
    rest = [paths[start : start + BATCH_FILES] for start in range(1, len(paths), BATCH_FILES)]
    if len(rest) > 1:
        before_forks(paths)
    for done, recording in enumerate(chain(first, chain.from_iterable(spread(_record_batch, rest))), 1):
        if progress:
            progress(done, len(paths))
        yield recording


def store_files(
    body: Body, files: Mapping[str, Location], changes: Changes, spread: Spread, progress: Progress | None
) -> tuple[Span, int]:
    """Returns the rows, and how many files were read."""
    first = next(iter(files))
    kept = {name: it for name, it in changes.kept.items() if (it.number == 0) == (name == first)}
    unread = [where for name, where in files.items() if name not in kept]
    recordings, rows = _recordings(unread, first not in kept, spread, progress), []
    copied: dict[Span, Span] = {}
    for name in files:
        if file := kept.get(name):
            identity = changes.touched[name].identity if name in changes.touched else file.row.identity
            for span in file.row.spans:
                if span not in copied:
                    copied[span] = body.add(file.catalog.blob(span))
            spans = [copied[it] for it in file.row.spans]
        else:
            identity, blobs = next(recordings)
            spans = list(map(body.add, blobs))
        listed = body.add(b"".join([SPAN.pack(*it) for it in spans]))
        rows.append(ROW.pack(*identity, *body.add(name.encode(errors="surrogateescape")), *listed))
    return body.add(b"".join(rows)), len(unread)


def write_index(
    out: Location, body: Body, rows: Span, files: Mapping[str, Location], sources: list[str], recipe: Recipe
) -> Dataset:
    header = Header(len(body.data), rows, sorted(set(map(scheme_of, files))), recipe.given)
    entries = GridIndex(Catalog(out, header, body), INDEX.formats).entries()
    whole = prepare_sources(entries, recipe, Opening(in_full=True)).dataset
    serves = _serves(whole, entries, recipe)
    joined = store_joined(body, without_statistics(whole), entries, serves)
    whole.close()
    header = replace(header, sources=body.add(blob_of(sources)), joined=joined)
    # Whole seconds, which every file system keeps, and past ones, which no copy is given.
    written_ns = (int(time.time()) - 2) * 10**9
    header = replace(header, bytes=len(body.data), digest=digest(body.data), home=home_of(out, written_ns))
    runs = body.stored(blob_of(header))
    if isinstance(out, Path):
        first, target = next(iter(files.values())), Path(str(Names(out).index))
        target.parent.mkdir(parents=True, exist_ok=True)
        access = index_access(first, target) if isinstance(first, Path) and not out.exists() else None
        with replacing(target, access) as file:
            file.writelines(runs)
            file.flush()
            os.utime(file.fileno(), ns=(written_ns, written_ns))
    else:
        open_tree(Names(out).location(".")).put(out.key.rpartition("/")[2], b"".join(runs))
    return whole


def _serves(whole: Dataset, entries: list[Entry], recipe: Recipe) -> Serves:
    forms = {it.file.row.spans[1]: it for it in entries}
    models = [own for format, own in (it.header() for it in forms.values()) if not format.opens_together]
    variables = [pair for it in models for pair in it.variables.items()]
    # A lineage and statistics are worked out from each file's own.
    if any(name in STATISTICS or RECORD_ATTR in it.attrs for name, it in variables):
        return "nothing"
    if any(it.endswith("absent fields are NaN") for it in whole.notes):  # which counts only those selected
        return "opening"
    times = roles.time_dims(whole)
    is_uniform = (
        len(forms) == len(models) == len(whole.groups) == len(times) == 1
        and not recipe.given
        and (own := whole.coordinate(times[0])) is not None
        and roles.has_dates(own)
        and [(name, it.dims) for name, it in variables]
        == [(name, it.dims) for name, it in whole.variables.items()]
        and all(it.startswith(_GENERAL_NOTES) for it in whole.notes)
    )
    return "picking" if is_uniform else "cutting"
