"""The folder that holds a benchmark's copies, and what each one cost to make."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

from gridtool.benchmark.record import SCHEMA, PreparedCopy, filesystem_of, read_record
from gridtool.cache.folder import SCRATCH_PREFIX, scratch_place
from gridtool.io.atomic import replacing
from gridtool.io.paths import PathLike, local_path
from gridtool.io.places import size_on_disk
from gridtool.io.scratch import scratch_folder
from gridtool.store.typed import Record, to_json


class _Memo(Record, frozen=True):
    schema: int
    convert_s: float | None


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.layouts: dict[Path, PreparedCopy] = {}

    def layout(
        self, path: Path, format: str, access: str, command: str | None, make: Callable[[], bool]
    ) -> PreparedCopy:
        """`make` writes `path`, or returns False if it was up to date."""
        if path not in self.layouts:
            memo = path.with_name(f"{path.name}.json")
            start = perf_counter()
            reused = not make()
            seconds = None if reused else perf_counter() - start
            if not reused:
                with replacing(memo) as file:
                    file.write(to_json(_Memo(SCHEMA, seconds)).rstrip())
            elif memo.exists():
                seconds = read_record(memo, _Memo).convert_s
            self.layouts[path] = PreparedCopy(
                format, access, size_on_disk(path), seconds, filesystem_of(path), reused, command
            )
        return self.layouts[path]


@contextmanager
def open_workspace(work_dir: PathLike | None, source: Path | None) -> Iterator[Workspace]:
    """By default beside the source, so that all methods read one disk."""
    if work_dir is not None:
        (kept := local_path(work_dir)).mkdir(parents=True, exist_ok=True)
        yield Workspace(kept)
        return
    with scratch_folder(scratch_place(source and source.resolve().parent), SCRATCH_PREFIX) as scratch:
        yield Workspace(scratch)
