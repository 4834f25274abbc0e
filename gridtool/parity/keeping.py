"""Keep what a repair is about to overwrite, since what looks like damage may be someone's work."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from gridtool.io.access import Access
from gridtool.io.atomic import flush
from gridtool.sizes import GiB, MiB

_KEPT_WHOLE_BYTES = GiB


def keep(dataset: Path, changes: Mapping[str, list[range]]) -> Path | None:
    """Copy these files, or these bytes of a large one, to a new folder beside `dataset`."""
    present = [key for key in changes if (dataset / key).is_file()]
    if not present:
        return None
    # It is private until everything in it has the access of its original.
    folder = Path(mkdtemp(prefix=f"{dataset.name}.before-repair-", dir=dataset.parent))
    try:
        for key in present:
            original, copy = dataset / key, folder / key
            copy.parent.mkdir(parents=True, exist_ok=True)
            if original.stat().st_size <= _KEPT_WHOLE_BYTES:
                files = [Path(shutil.copy2(original, copy))]
            else:
                files = _keep_ranges(original, changes[key], copy.with_name(f"{copy.name}.ranges"))
            for file in files:
                Access.of(original).give_to(file)
                flush(file)
        for inner in sorted({it for key in present for it in Path(key).parents}, reverse=True):
            _open_up(folder / inner, like=dataset / inner)
    except BaseException:
        shutil.rmtree(folder)
        raise
    flush(folder.parent)
    return folder


def _keep_ranges(original: Path, spans: list[range], folder: Path) -> list[Path]:
    """A file for each run of bytes, named by its offset, and one that gives the original's size."""
    size = original.stat().st_size
    folder.mkdir()
    (folder / "size").write_text(f"{size}\n")
    with original.open("rb") as source:
        for span in joined(range(it.start, min(it.stop, size)) for it in spans):
            source.seek(span.start)
            with (folder / str(span.start)).open("wb") as part:
                for at in span[::MiB]:
                    part.write(source.read(min(MiB, span.stop - at)))
    _open_up(folder, like=original.parent)
    return list(folder.iterdir())


def joined(spans: Iterable[range]) -> list[range]:
    runs: list[range] = []
    for span in sorted(filter(None, spans), key=lambda it: it.start):
        first = runs.pop() if runs and span.start <= runs[-1].stop else span
        runs.append(range(first.start, max(first.stop, span.stop)))
    return runs


def _open_up(folder: Path, like: Path) -> None:
    access = Access.of(like)
    replace(access, mode=access.mode | 0o700).give_to(folder)
    flush(folder)
