"""A lock between processes and machines that needs no `flock`: a lease, renewed while its holder lives.

filelock makes, renews and releases the lease. Its takeovers trust the clock, and some need a swap of names
that NFS and Lustre lack, so a dead holder's is removed here. Whatever is published is checked against the
lock first.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from gridtool.errors import GridtoolError
from gridtool.io.hashing import digest

# filelock refuses a lease of another length, so every version of gridtool must use this one.
LEASE_S = 15.0
# A holder names itself at once, so a lock that stays empty for this long was left by a kill.
BLANK_S = 2.0
_RENEWAL_S, _POLL_S = 1.0, 0.05
_CONTAINER = b"container="


class BusyError(GridtoolError):
    """A live run holds the lock."""


class Lock:
    """`name` is what it guards, for messages."""

    def __init__(self, path: Path, name: object) -> None:
        from filelock import SoftFileLease

        self.path, self._name = path, name
        # Whatever the umask, other users must be able to read who holds it.
        self._lease = SoftFileLease(
            path, lease_duration=LEASE_S, heartbeat_interval=_RENEWAL_S, mode=0o644, thread_local=False
        )
        self.release = self._lease.release

    @property
    def is_held(self) -> bool:
        """False once another run has taken over, as it may if this one stalls for a whole lease."""
        owner = self._lease.owner
        return owner is not None and owner.token == self._lease.token

    def check(self) -> None:
        if not self.is_held:
            with suppress(FileNotFoundError):
                self.path.read_bytes()  # if it cannot be read, as with no descriptor left, that is the cause
            raise GridtoolError(f"another gridtool run took over {self._name} while this one stalled")

    def try_acquire(self) -> bool:
        """Succeeds if it is free, or its holder ran on this machine and has died."""
        from filelock import Timeout

        seen = self._last_renewal()
        if seen and self._holder_has_died():
            self._remove(seen)
        if self._lease.owner:
            return False  # asked, filelock would judge the holder by this machine's clock and processes
        try:
            self._lease.acquire(blocking=False)
        except Timeout:
            return False
        except OSError as error:
            error.filename = error.filename or str(self._name)
            raise
        # filelock ignores lines that it does not know.
        with suppress(OSError), open(os.open(self.path, os.O_WRONLY | os.O_APPEND), "ab") as file:
            file.write(container_line())
            os.fchmod(file.fileno(), 0o644)  # older versions of filelock leave the umask on it
        return True

    def acquire(self, wait: bool) -> None:
        """Watch a holder until it shows a sign of life or its lease ends. With `wait`, outlast a live one."""
        seen, since = self._last_renewal(), time.monotonic()
        while not self.try_acquire():
            renewal = self._last_renewal()
            if not wait and ((seen and renewal and renewal != seen) or self.is_held_on_this_machine()):
                raise BusyError(f"{self._name} is being written by another gridtool run")
            if renewal != seen:
                seen, since = renewal, time.monotonic()
            elif time.monotonic() - since > (BLANK_S if self._is_blank() else LEASE_S):
                self._remove(seen)
            time.sleep(_POLL_S)

    def _is_blank(self) -> bool:
        with suppress(OSError):
            return not self.path.read_bytes()
        return False

    def _remove(self, seen: tuple[int, int] | None) -> None:
        if self._last_renewal() == seen:  # else another run was first
            self.path.unlink(missing_ok=True)

    def _last_renewal(self) -> tuple[int, int] | None:
        # Opening the file makes NFS ask the server, where a `stat` may answer from its cache.
        with suppress(OSError), open(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            return status.st_ino, status.st_mtime_ns
        return None

    def is_held_on_this_machine(self) -> bool:
        """Such a holder keeps the lock even while it is suspended, and renews nothing."""
        import psutil

        with suppress(psutil.Error):
            if pid := self._local_pid():
                return os.path.realpath(self.path) in (it.path for it in psutil.Process(pid).open_files())
        return False

    def _holder_has_died(self) -> bool:
        import psutil

        if not (pid := self._local_pid()):
            return False
        with suppress(PermissionError, psutil.Error):
            try:
                os.kill(pid, 0)  # unlike /proc, this also finds other users' processes
            except ProcessLookupError:
                return True
            holder = psutil.Process(pid)
            return holder.status() == psutil.STATUS_ZOMBIE and holder.num_threads() <= 1
        return False

    def _local_pid(self) -> int | None:
        if (owner := self._lease.owner) and owner.hostname == _this_machine():
            with suppress(OSError):
                record = self.path.read_bytes()
                if _CONTAINER not in record or record.endswith(container_line()):
                    return owner.pid
        return None


def container_line() -> bytes:
    """Containers may share a host name, yet each numbers its processes for itself."""
    with suppress(OSError):
        return b"%s%d\n" % (_CONTAINER, os.stat("/proc/self/ns/pid").st_ino)
    return _CONTAINER + b"\n"


@cache
def _this_machine() -> str | None:
    """As filelock records it, which differs between its versions."""
    from filelock import SoftFileLease

    with TemporaryDirectory() as folder, SoftFileLease(Path(folder, "lease")) as lease:
        return lease.owner.hostname if lease.owner else None


def lock_beside(file: Path) -> Path:
    """Taking over a lock lengthens its name, for which the file's own may leave no room."""
    return file.with_name(f".{digest(os.fsencode(file.name))}.lock")


def clear_lock_beside(file: Path) -> None:
    """A run that is killed just after it has written `file` leaves a lock that no later run needs to take."""
    if os.path.lexists(path := lock_beside(file)):
        with suppress(OSError):
            if (lock := Lock(path, file)).try_acquire():
                lock.release()


@contextmanager
def locked(path: Path, name: object, *, wait: bool = True) -> Iterator[Lock]:
    """Hold the lock whose file is `path`. Without `wait`, a live holder raises `BusyError`."""
    lock = Lock(path, name)
    lock.acquire(wait)
    try:
        yield lock
    finally:
        lock.release()
