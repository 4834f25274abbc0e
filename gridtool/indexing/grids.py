"""`index` for grids: from options to a report."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from gridtool.cache.sidecars import places_for
from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.builtin import INDEX
from gridtool.formats.detect import ContainerError
from gridtool.formats.index import SUFFIX
from gridtool.formats.index.names import Names
from gridtool.formats.index.pages import Body, Pages
from gridtool.formats.index.source import GridIndex
from gridtool.formats.probe import Probe
from gridtool.indexing.sources import (
    changes_since,
    found_again,
    found_as_given,
    grid_files,
    remembered_sources,
)
from gridtool.indexing.writing import store_files, write_index
from gridtool.io.paths import PathLike, locate
from gridtool.io.places import location, place_of, size_on_disk
from gridtool.io.source import Location
from gridtool.recipe.indexes import JOINING, PICKING, remembered
from gridtool.recipe.option import flag_of
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.scan import Spread, on_processes
from gridtool.runtime.threads import Progress
from gridtool.store.typed import Json
from gridtool.text.gidx import MAGIC as TEXT_MAGIC


def index_grids(
    given: Sequence[PathLike],
    out: PathLike | None,
    check: bool,
    workers: int | None,
    scheduler: str | None,
    progress: Progress | None,
    options: Json,
) -> Json:
    named = {name: it for name, it in options.items() if it is not None}
    recipe = Recipe.parse(**{name: named.pop(name) for name in (PICKING | JOINING) & named.keys()})
    if named:
        raise GridtoolError(f"{flag_of(min(named))} does not apply to an index of grids; leave it out")
    first = location(given[0])
    is_renewal = out is None and len(given) == 1 and first.suffix == SUFFIX
    target = first if is_renewal else _default_out(given) if out is None else location(out)
    if target.suffix != SUFFIX:
        raise GridtoolError(f"--out {target}: give a name that ends in {SUFFIX} or .json")
    if not (check or place_of(target).is_writable):
        raise GridtoolError(
            f"{target}: nothing can be written to {place_of(target).noun}; give a local --out"
        )
    names, (old, status) = Names(target), _existing(target, must_open=is_renewal)
    if old and is_renewal:
        sources, recipe = remembered_sources(old.catalog), Recipe(remembered(old) | recipe.given)
        paths = found_again(names, sources)
    else:
        sources, paths = (
            [names.name(location(it)) for it in given],
            found_as_given(given, check and bool(old)),
        )
    with ExitStack() as opened:
        spread = None
        if scheduler and not check:
            from gridtool.conversion.cluster import spread_over

            spread, paths = spread_over(scheduler, paths, opened)
        job = _Job(target, names, old, status, sources, recipe, check, workers, spread, progress)
        try:
            return job.run(paths, has_folders=False)
        except ContainerError:  # so plain files are not looked at twice
            return job.run(paths, has_folders=True)


def _default_out(given: Sequence[PathLike]) -> Location:
    paths = locate(given)
    first, *others = [it for it in paths if it.suffix != SUFFIX] or paths
    if others or not isinstance(first, Path):
        raise GridtoolError(f"{first}: only one local file has a default index; pass --out NAME{SUFFIX}")
    home = next(places_for(first.absolute()))
    return Path(f"{first}{SUFFIX}") if home.parent == first.absolute().parent else home


def _existing(target: Location, must_open: bool) -> tuple[GridIndex | None, str]:
    """The index if it is sound, and else why not."""
    if not (must_open or target.exists()):
        return None, "missing"
    if not (probe := Probe(target)).file or probe.head.startswith(TEXT_MAGIC):
        raise GridtoolError(f"{target} exists and is not an index of grids; give another --out")
    try:
        index = INDEX.index_at(target)
        assert isinstance(index.catalog.body, Pages)
        index.catalog.body.check()
        return index, "current"
    except DamageError:
        if must_open:
            raise
        if any(it.sniff(probe) for it in INDEX.formats.values()):
            raise GridtoolError(f"{target} exists and is not an index; give another --out") from None
        return None, "damaged"


class _Job(Struct, frozen=True):
    out: Location
    names: Names
    old: GridIndex | None
    status: str
    sources: list[str]
    recipe: Recipe
    check: bool
    workers: int | None
    spread: Spread | None
    progress: Progress | None

    def run(self, paths: list[Location], has_folders: bool) -> Json:
        old = self.old
        if old and not has_folders and not all(isinstance(it, Path) for it in paths):
            known = {it.row.name for it in old.files}  # any other may be a folder
            has_folders = any(self.names.name(it) not in known and not it.suffix for it in paths)
        found = grid_files(paths, self.out, has_folders)
        files = {self.names.name(it): it for it in found.paths}
        changes, status, read, notes = changes_since(old, files), self.status, 0, found.notes
        asks_for_options = self.recipe.given or not self.check
        if old and (changes.any or (asks_for_options and remembered(old) != self.recipe.given)):
            status = "stale"
        elif self.check and changes.unconfirmed:
            status = "unconfirmed"
        is_copy = old and (old.catalog.is_copy or changes.touched)  # once rewritten, it can go by times again
        is_kept = old and not is_copy and remembered_sources(old.catalog) == self.sources
        if not self.check and not (status == "current" and is_kept):
            if not files:
                raise GridtoolError(f"{self.out}: none of its files is there; restore them, or delete it")
            body, spread = Body(), self.spread or on_processes(found.paths, self.workers)
            rows, read = store_files(body, files, changes, spread, self.progress)
            notes += write_index(self.out, body, rows, files, self.sources, self.recipe).notes
            status = {"current": "current", "missing": "built"}.get(status, "rebuilt")
        is_sound = status in ("current", "built", "rebuilt")
        differences = {"added": changes.added, "changed": changes.changed, "removed": changes.removed}
        differences["unconfirmed"] = changes.unconfirmed if self.check else []
        entry = {
            "path": str(self.out),
            "kind": INDEX.name,
            "status": status,
            "sources": len(files),
            "read": read,
            **{key: [str(self.names.location(it)) for it in own if old] for key, own in differences.items()},
            "index": str(self.out) if is_sound else None,
            "index_bytes": size_on_disk(self.out) if is_sound else None,
            "notes": list(notes),
        }
        return {"files": [entry]}
