"""Build a dataset beside its destination, resumably, and move it into place once it is whole."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import compress, islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from gridtool.errors import DamageError, GridtoolError, UnreachableError
from gridtool.io.access import Precedents
from gridtool.io.atomic import flush, naming
from gridtool.io.files import Folder, walk
from gridtool.io.guard import LOCK, sole_writer, staging_folder, swap_in, throw_away
from gridtool.io.hashing import digest
from gridtool.io.lock import Lock
from gridtool.io.source import Location
from gridtool.runtime.threads import thread_map
from gridtool.sizes import MiB
from gridtool.store.checksums import Extent, pack_extents, unpack_extents
from gridtool.store.typed import from_json

JOURNAL = "journal"
# Beyond this, output leaves the page cache once it is on disk. Reusing those pages is faster than getting
# new ones, and does not push the sources out.
_KEPT_IN_CACHE_BYTES = 128 * MiB


class Finished(NamedTuple):
    """What a task wrote, and anything else that it found out, as JSON."""

    extents: list[Extent]
    findings: list[Any] | None = None
    changes: bytes | None = None  # see `TaskOutput.hand_over`


@dataclass(frozen=True)
class TaskOutput:
    """Where a task writes its objects, from whichever process it runs in."""

    root: Path
    job: bytes = b""

    @contextmanager
    def folder(self) -> Iterator[Path]:
        # A worker's task goes on after its client is lost, and must not write into a later run's store.
        with (self.root.parent / JOURNAL).open("rb") as journal:
            if journal.readline().strip() != self.job:
                raise GridtoolError(f"another run has taken over {self.root.parent}")
        yield self.root

    @property
    def spill_folder(self) -> Path | None:
        return self.root.parent

    def hand_over(self) -> bytes | None:
        """What the staging needs in order to publish the objects that another process has written so far."""
        return None


class Staging:
    """The hidden folder in which one run at a time builds `dest`. `staging_for` makes one."""

    is_transaction = False  # which starts from the old dataset, and ends with its process
    published: Location | None = None  # the new version, where it has an address of its own

    def __init__(self, dest: Path, lock: Lock) -> None:
        self.dest, self.home, self.lock = dest, lock.path.parent, lock
        self._journal = self.home / JOURNAL
        self.root = self._root_for(self._journal_lines(1)[0])
        self.output = TaskOutput(self.root)
        self.done: dict[str, Finished] = {}
        self.holds_earlier_work = self._journal.exists()
        # Flushing while later objects are computed hides the disk's time behind the processor's.
        self._flusher = ThreadPoolExecutor(4, "gridtool-flush")
        self._flushes: dict[str, Future[None]] = {}
        self._recorded_bytes = 0

    def _root_for(self, job: bytes) -> Path:
        """Each job has its own, so that a stalled run that wakes cannot write into its successor's."""
        return self.home / f"new-{digest(job)[:8]}"

    def _journal_lines(self, most: int | None = None) -> list[bytes]:
        """The job, then its finished tasks. Another user's work could be neither added to nor moved."""
        if not os.access(self._journal, os.W_OK):
            return [b""]
        with self._journal.open("rb") as journal:
            return [line.rstrip(b"\n") for line in islice(journal, most)] or [b""]

    def begin(self, job: str, names: Iterable[str] = ()) -> None:
        """Keep what an interrupted run of the same `job` finished, and discard anything else.

        `names` are those of the user's that will name files.
        """
        self._check_distinct(names)
        self.lock.check()
        if self.dest.is_dir():
            check_writable(self.dest, [self.dest])
        self.root = self._root_for(job.encode())
        self.output = replace(self.output, root=self.root, job=job.encode())
        lines = self._journal_lines()
        if lines[0] == job.encode() and self.root.is_dir():
            self.done = dict(self._intact(list(filter(None, map(_parsed_task, lines[1:])))))
            with self._journal.open("a") as journal:
                journal.write("\n")  # a kill may have cut the last line short
            for cut_short in self.root.glob(".*.partial"):
                cut_short.unlink()
        else:
            self.discard()
            # What goes into an existing dataset is private until it has been given that one's access.
            is_private = self.dest.is_dir()
            self.root.mkdir(0o700 if is_private else 0o777)
            self._journal.touch(0o600 if is_private else 0o644)
            self._journal.write_text(job + "\n")

    def declare(self, metadata: Mapping[str, bytes], kept: Sequence[Extent]) -> None:
        """Before any part is written: what will describe the dataset, and what it keeps of the old one."""

    def _intact(self, tasks: list[tuple[str, Finished]]) -> list[tuple[str, Finished]]:
        def is_intact(task: tuple[str, Finished]) -> bool:
            files = ((extent, folder.open(extent.key)) for extent in task[1].extents)
            return all(file and not any(extent.damaged_blocks(file)) for extent, file in files)

        with closing(Folder(self.root)) as folder:
            return list(compress(tasks, list(thread_map(is_intact, tasks))))

    def discard(self) -> None:
        self.holds_earlier_work = False
        self._journal.unlink(missing_ok=True)
        for root in list(self.home.glob("new*")):
            throw_away(root, self.home)

    def _check_distinct(self, names: Iterable[str]) -> None:
        """Refuse names that would be one file here, as `T` and `t` are on macOS."""
        seen: dict[str, str] = {}
        for name in names if (self.home / LOCK.upper()).exists() else ():
            if (other := seen.setdefault(name.casefold(), name)) != name:
                raise GridtoolError(f"{other} and {name} are one name where {self.dest} lies; pass --rename")

    @property
    def extents(self) -> list[Extent]:
        return [extent for finished in self.done.values() for extent in finished.extents]

    @property
    def written_bytes(self) -> int:
        return sum(extent.length for extent in self.extents)

    def record(self, task: str, finished: Finished, durable: bool = True) -> None:
        """Note a finished task. Resuming checks its checksums, so the note need not wait for the disk."""
        self.lock.check()
        self.done[task] = finished
        line = task, pack_extents(finished.extents).hex(), finished.findings
        with self._journal.open("a") as journal:
            print(json.dumps(line), file=journal)
        for extent in finished.extents if durable else ():
            self._recorded_bytes += extent.length
            self._flush_later(extent.key)

    def remark(self, facts: dict[str, Any]) -> None:
        """Add to the journal what a later run must know before it resumes."""
        with self._journal.open("a") as journal:
            print(json.dumps(facts), file=journal)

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
        if self.dest.is_dir() and key == ".":
            self.lock.check()
            Precedents(self.dest).give_to_tree(self.root)
            self.lock.check()
            # After a swap the old dataset lies where the new one did, and no run may resume from it.
            self._journal.unlink()
            self.done, self.holds_earlier_work = {}, False
            swap_in(self.root, self.dest)
        elif os.path.lexists(self.dest):
            raise GridtoolError(f"{self.dest} appeared while it was being written; it is left as it is")
        else:
            self.lock.check()
            (self.root / key).rename(self.dest)
        flush(self.dest.parent)

    def close(self) -> None:
        self._flusher.shutdown(cancel_futures=True)


@contextmanager
def staging_for(
    dest: Path, make: Callable[[Path, Lock], Staging] = Staging, name: object = None
) -> Iterator[Staging]:
    """Lock `dest` against other runs. Finished work outlives an interruption, but not bad input."""
    dest = dest.resolve()
    with sole_writer(dest, name) as lock:
        staging = make(dest, lock)
        resumable = True
        try:
            with naming(dest):
                yield staging
            resumable = False
        except GridtoolError as error:
            is_passing = isinstance(error, UnreachableError)
            resumable = staging.holds_earlier_work or (is_passing and bool(staging.done))
            raise
        except (OSError, KeyboardInterrupt) as error:
            if isinstance(error, OSError):
                lock.check()  # the likelier cause, if files have gone from under this run
            if resumable := (bool(staging.done) and not staging.is_transaction) or staging.holds_earlier_work:
                error.add_note(f"run the same command again to resume, or remove {staging.home}")
            raise
        finally:
            staging.close()
            if not resumable and lock.is_held:
                staging.discard()


def remarks_for(dest: Path, job: str) -> Iterator[dict[str, Any]]:
    """Those of an interrupted run whose id begins with `job`."""
    with suppress(OSError), (staging_folder(dest.resolve()) / JOURNAL).open("rb") as journal:
        for line in journal if journal.readline().startswith(job.encode()) else ():
            with suppress(ValueError):  # cut short by a kill
                if line.startswith(b"{"):
                    yield json.loads(line)


def check_separate(dest: Location, sources: Sequence[Location]) -> None:
    """Refuse a destination that is a source, holds one, or lies inside one."""
    target = PurePosixPath(str(dest.resolve()))
    for source in sources:
        origin = PurePosixPath(str(source.resolve()))
        if origin == target:
            raise GridtoolError(f"{dest} is also a source, and sources are never changed; give another DEST")
        if origin.is_relative_to(target) or target.is_relative_to(origin):
            raise GridtoolError(f"{dest} and the source {source} lie one inside the other; give another DEST")


def check_writable(dest: Path, folders: Iterable[Path]) -> None:
    """Refuse, before anything is changed, to alter a dataset whose owner has not allowed it."""
    for folder in folders:
        if not os.access(folder, os.W_OK):
            raise GridtoolError(f"{dest} is left as it is: you have no permission to write in {folder}")


def _parsed_task(line: bytes) -> tuple[str, Finished] | None:
    try:
        task, extents, findings = from_json(line, tuple[str, str, list[Any] | None])
        return task, Finished(unpack_extents(bytes.fromhex(extents)), findings)
    except (ValueError, DamageError):
        return None
