"""Build a dataset beside its destination, resumably, and move it into place once it is whole."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from gridtool.errors import DamageError, GridtoolError, UnreachableError
from gridtool.sizes import MiB
from gridtool.storage.atomic import flush, locked, naming, share_no_further
from gridtool.storage.checksums import Extent, pack_extents, unpack_extents
from gridtool.storage.files import Folder, walk
from gridtool.storage.integrity import faults
from gridtool.storage.manifest import MANIFEST, SUMS, Manifest
from gridtool.storage.remote.url import Location
from gridtool.storage.threads import thread_map

_FINDER_FILE = ".DS_Store"
# Beyond this, output leaves the page cache once it is on disk. Reusing those pages is faster than getting
# new ones, and does not push the sources out.
_KEPT_IN_CACHE_BYTES = 128 * MiB


class Finished(NamedTuple):
    """What a task wrote, and anything else that it found out, as JSON."""

    extents: list[Extent]
    findings: Any = None


@dataclass(frozen=True)
class Outlet:
    """Where a task writes its objects, from whichever process it runs in."""

    root: Path
    job: bytes = b""

    @contextmanager
    def folder(self) -> Iterator[Path]:
        # A worker's task goes on after its client is lost, and must not write into a later run's store.
        with (self.root.parent / "journal").open("rb") as journal:
            if journal.readline().strip() != self.job:
                raise GridtoolError(f"another run has taken over {self.root.parent}")
        yield self.root

    @property
    def spill_folder(self) -> Path | None:
        return self.root.parent


class Staging:
    """The hidden folder in which one run at a time builds `dest`. `staging_for` makes one."""

    def __init__(self, dest: Path, home: Path) -> None:
        self.dest, self.home = dest, home
        self.root = home / "new"
        self.outlet = Outlet(self.root)
        self.done: dict[str, Finished] = {}
        self._journal = home / "journal"
        self.holds_earlier_work = self._journal.exists()
        # Flushing while later objects are computed hides the disk's time behind the processor's.
        self._flusher = ThreadPoolExecutor(4, "gridtool-flush")
        self._flushes: dict[str, Future[None]] = {}
        self._recorded_bytes = 0

    def begin(self, job: str) -> None:
        """Keep what an interrupted run of the same `job` finished, and discard anything else."""
        self.outlet = replace(self.outlet, job=job.encode())
        lines = self._journal.read_bytes().splitlines() if self._journal.exists() else []
        if lines[:1] == [job.encode()] and self.root.is_dir():
            self.done = dict(self._intact(list(filter(None, map(_parsed_task, lines[1:])))))
            with self._journal.open("a") as journal:
                journal.write("\n")  # a kill may have cut the last line short
        else:
            self.discard()
            self.root.mkdir()
            if self.dest.is_dir():
                share_no_further(self.root, than=self.dest)
            self._journal.write_text(job + "\n")

    def _intact(self, tasks: list[tuple[str, Finished]]) -> list[tuple[str, Finished]]:
        def is_intact(task: tuple[str, Finished]) -> bool:
            files = ((extent, folder.open(extent.key)) for extent in task[1].extents)
            return all(file and not any(extent.damaged_blocks(file)) for extent, file in files)

        with closing(Folder(self.root)) as folder:
            return list(compress(tasks, list(thread_map(is_intact, tasks))))

    def discard(self) -> None:
        self.holds_earlier_work = False
        self._journal.unlink(missing_ok=True)
        _remove(self.root)

    def check_distinct(self, names: Iterable[str]) -> None:
        """Refuse names that would be one file here, as `T` and `t` are on macOS."""
        seen: dict[str, str] = {}
        for name in names if (self.home / "LOCK").exists() else ():
            if (other := seen.setdefault(name.casefold(), name)) != name:
                raise GridtoolError(f"{other} and {name} are one name where {self.dest} lies; pass --rename")

    @property
    def extents(self) -> list[Extent]:
        return [extent for finished in self.done.values() for extent in finished.extents]

    def record(self, task: str, finished: Finished, durable: bool = True) -> None:
        """Note a finished task. Resuming checks its checksums, so the note need not wait for the disk."""
        self.done[task] = finished
        with self._journal.open("a") as journal:
            print(json.dumps([task, pack_extents(finished.extents).hex(), finished.findings]), file=journal)
        for extent in finished.extents if durable else ():
            self._recorded_bytes += extent.length
            self._flush_later(extent.key)

    def _flush_later(self, key: str) -> None:
        earlier = self._flushes.get(key)

        def flush_again() -> None:
            if earlier and not earlier.cancel():
                earlier.result()  # a write error is reported once only, so it must not be lost
            flush(self.root / key, evict=self._recorded_bytes > _KEPT_IN_CACHE_BYTES)

        self._flushes[key] = self._flusher.submit(flush_again)

    def flush(self) -> None:
        """Wait until everything that was built is on disk."""
        keys = [str(file.relative_to(self.root)) for file in walk(self.root)]
        folders = {str(folder) for key in keys for folder in Path(key).parents}
        for key in {*keys, *folders} - self._flushes.keys():
            self._flush_later(key)
        for future in self._flushes.values():
            future.result()

    def publish(self, key: str = ".") -> None:
        """Make what was built, or the one file `key` in it, the destination."""
        self.flush()
        old = self.home / "old"
        if self.dest.is_dir() and key == ".":
            self.dest.rename(old)
        elif os.path.lexists(self.dest):
            raise GridtoolError(f"{self.dest} appeared while it was being written; it is left as it is")
        (self.root / key).rename(self.dest)
        flush(self.dest.parent)

    def recover(self) -> None:
        """Deal with a replaced dataset: put it back if the new one did not arrive, else remove it."""
        old, trash = self.home / "old", self.home / "trash"
        _remove(trash)
        if old.exists():
            # The rename keeps a half-removed dataset from ever being put back.
            old.rename(trash if self.dest.exists() else self.dest)
            _remove(trash)

    def close(self) -> None:
        self._flusher.shutdown(cancel_futures=True)
        self.recover()


@contextmanager
def staging_for(
    dest: Path, make: Callable[[Path, Path], Staging] = Staging, name: object = None
) -> Iterator[Staging]:
    """Lock `dest` against other runs. Finished work outlives an interruption, but not bad input."""
    dest = dest.resolve()
    home = staging_folder(dest)
    with ExitStack() as stack:
        while True:
            home.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(locked(home / "lock", wait=False))
                break
            except FileNotFoundError:
                continue  # another run has just finished, and removed the folder
            except BlockingIOError:
                raise GridtoolError(f"{name or dest} is being written by another gridtool run") from None
        staging = make(dest, home)
        staging.recover()
        resumable = True
        try:
            with naming(dest):
                yield staging
            resumable = False
        except GridtoolError as error:
            resumable = staging.holds_earlier_work or (
                isinstance(error, UnreachableError) and bool(staging.done)
            )
            raise
        except (OSError, KeyboardInterrupt) as error:
            if resumable := bool(staging.done) or staging.holds_earlier_work:
                error.add_note(f"run the same command again to resume, or remove {home}")
            raise
        finally:
            staging.close()
            if not resumable:
                staging.discard()
                (home / "lock").unlink()
                with suppress(OSError):  # the next run may have moved in already
                    home.rmdir()


def staging_folder(dest: Path) -> Path:
    return dest.with_name(f".{dest.name}.partial")


def check_separate(dest: Location, sources: Sequence[Location]) -> None:
    """Refuse a destination that is a source, holds one, or lies inside one."""
    target = PurePosixPath(str(dest.resolve()))
    for source in sources:
        origin = PurePosixPath(str(source.resolve()))
        if origin == target:
            raise GridtoolError(f"{dest} is also a source, and sources are never changed; give another DEST")
        if origin.is_relative_to(target) or target.is_relative_to(origin):
            raise GridtoolError(f"{dest} and the source {source} lie one inside the other; give another DEST")


def check_replaceable(dest: Path, overwrite: bool, as_file: bool = False) -> None:
    """Refuse to replace anything but a folder that holds only what gridtool wrote, with permission."""
    if not dest.is_dir():
        raise GridtoolError(
            f"{dest} exists, and gridtool never replaces a file; give another DEST or remove it"
        )
    if as_file:
        raise GridtoolError(f"{dest} is a folder, and only a store can replace one; give another DEST")
    if not (dest / MANIFEST).exists():
        raise GridtoolError(f"{dest} exists and gridtool did not write it; give another DEST or remove it")
    try:
        manifest = Manifest.read(Folder(dest))
        ours = {MANIFEST, f".{MANIFEST}.partial", SUMS}
        ours |= {*manifest.objects, *manifest.unsettled} if manifest else set()
    except DamageError as error:
        raise GridtoolError(f"{error}, so what gridtool wrote there is unknown; remove the folder") from None
    if not overwrite:
        if manifest and manifest.unsettled:
            raise GridtoolError(f"an append to {dest} was interrupted; run it again, or pass --overwrite")
        if manifest and (fault := next(faults(manifest), None)):
            raise DamageError(
                f"{dest} is damaged: {fault.key} is {fault.kind}; pass --overwrite to replace it"
            )
        raise GridtoolError(f"{dest} exists and holds something else; pass --overwrite to replace it")
    for file in walk(dest):
        if str(file.relative_to(dest)) not in ours and file.name != _FINDER_FILE:
            raise GridtoolError(
                f"{dest} holds {file}, which gridtool did not write; move it or give another DEST"
            )


def _parsed_task(line: bytes) -> tuple[str, Finished] | None:
    try:
        task, packed, findings = json.loads(line)
        return task, Finished(unpack_extents(bytes.fromhex(packed)), findings)
    except (ValueError, TypeError, DamageError):
        return None


def _remove(folder: Path) -> None:
    for inner, _, _ in os.walk(folder):
        if not os.access(inner, os.W_OK):
            os.chmod(inner, 0o700)
    if folder.exists():
        shutil.rmtree(folder)
