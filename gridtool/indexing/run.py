"""`index`, which goes by what the files are."""

from pathlib import Path
from typing import Any

from gridtool.errors import GridtoolError
from gridtool.formats.builtin import GRIB, INDEX, NETCDF
from gridtool.formats.index import SUFFIX
from gridtool.formats.probe import Probe
from gridtool.io.paths import PathLike, Paths, listed, locate
from gridtool.io.source import Location
from gridtool.options import check_least
from gridtool.recipe.option import declared_options, flag_of
from gridtool.runtime.threads import Progress
from gridtool.store.typed import Json


def index(
    files: Paths,
    *,
    out: PathLike | None = None,
    check: bool = False,
    validate: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Json:
    """Index what needs it, and return `{"files": [...]}`, with an entry for each index.

    Each text file gets an index, and `options` are its dialect. Grid files get one between them, `out`, and
    `options` are those that pick and join. An entry's `status` is `built`, `rebuilt` or `current`. With
    `check` nothing is written, and it is `current`, `missing`, `stale`, `damaged` or `unconfirmed`. With
    `validate`, text is parsed too, and `validation` in the result counts and names the `bad` records.
    """
    check_least(1, workers=workers)
    given = listed(files)
    is_for_text = not (validate and check) and out is None and not _are_grids(locate(given))
    if validate and not is_for_text:
        raise GridtoolError("--validate is for text files, and does not go with --check or --out")
    if out is not None and str(out).lower().endswith(".json"):
        from gridtool.indexing.references import index_references

        entry = index_references(given, out, check, workers, scheduler, progress, **_for_grids(options))
        return {"files": [entry]}
    if not is_for_text:
        from gridtool.indexing.grids import index_grids

        return index_grids(given, out, check, workers, scheduler, progress, _for_grids(options))
    from gridtool.text.indexing import index as index_texts

    steps = declared_options()
    for_grids = {name: options.pop(name) for name in [*options] if name in steps} | {"scheduler": scheduler}
    for name, value in for_grids.items():
        if value and value != getattr(steps.get(name), "default", None):
            raise GridtoolError(f"{given[0]} is not NetCDF or GRIB, so {flag_of(name)} does not apply")
    report = index_texts(given, check=check, workers=workers, progress=progress, **options)
    if validate:
        from gridtool.text.reader import open_text
        from gridtool.text.validation import validation

        with open_text(given, **options) as text:
            report["validation"] = validation(text, workers, progress)
    return report


def _for_grids(options: Json) -> Json:
    given = {name: it for name, it in options.items() if it is not None}
    if others := given.keys() - declared_options().keys():
        raise GridtoolError(f"{flag_of(min(others))} is for text; leave it out")
    return given


def _are_grids(paths: list[Location]) -> bool:
    first = next((it for it in paths if it.suffix != SUFFIX), paths[0])
    if not isinstance(first, Path):
        return any(first.suffix.lower() in it.suffixes for it in (NETCDF, GRIB, INDEX))
    if first.is_dir():
        from gridtool.text.folders import list_folder

        return list_folder(first).grid is not None
    probe = Probe(first) if first.is_file() else None
    return probe is not None and any(it.sniff(probe) for it in (NETCDF, GRIB, INDEX))
