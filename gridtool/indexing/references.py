"""`index --out FILE.json`: kerchunk references to the files of a joined dataset."""

from contextlib import ExitStack, closing

from gridtool.errors import GridtoolError
from gridtool.formats.references.writer import write_references
from gridtool.io.paths import PathLike, Paths, local_path, locate
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.sources import Opening, prepare
from gridtool.runtime.threads import Progress
from gridtool.store.typed import Json


def index_references(
    files: Paths,
    out: PathLike,
    check: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **recipe: object,
) -> Json:
    """The entry of `index`'s report."""
    dest = local_path(out)
    # A glob such as `era5/*` also matches the references of an earlier run.
    if not (paths := [it for it in locate(files) if it.absolute() != dest.absolute()]):
        raise GridtoolError(f"{dest} is the source itself; give another --out")
    with ExitStack() as opened:
        spread = None
        if scheduler:
            from gridtool.conversion.cluster import spread_over

            spread, paths = spread_over(scheduler, paths, opened)
        how = Opening(in_full=True, workers=workers, spread=spread)
        dataset = opened.enter_context(closing(prepare(paths, Recipe.parse(**recipe), how).dataset))
        status, nbytes, notes = write_references(dataset, dest, check, progress)
    return {
        "kind": "references",
        "path": str(dest),
        "index": None if status in ("missing", "stale") else str(dest),
        "status": status,
        "sources": len(paths),
        "index_bytes": nbytes,
        "notes": [*dataset.notes, *notes],
    }
