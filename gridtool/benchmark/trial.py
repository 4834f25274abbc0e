"""One method on one workload, timed in a process that only this method uses.

The method's heap, threads and library caches then cannot help or hinder another's, and its peak memory is
its own. `Trial` lives in that process; `isolated` starts it and calls it through a pair of pipes.
"""

import gc
import os
import pickle
import resource
import selectors
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from gridtool.benchmark.kind import Method, MethodInput, ReadTask
from gridtool.benchmark.pagecache import evict
from gridtool.errors import GridtoolError
from gridtool.model.arrays import Values


@dataclass(frozen=True)
class Sample:
    seconds: float
    open_s: float  # of those
    digest: str  # of the values delivered
    peak_rss_bytes: int
    evicted: bool | None
    wait_share: float | None
    hit_rate: float | None


@dataclass
class Trial:
    method: Method
    entry: MethodInput
    task: ReadTask
    workers: int

    def rehearse(self) -> None:
        """Libraries import much on first use. Reading a little now keeps all of that off the clock."""
        # Thousands of files may be open at once.
        with suppress(ValueError):  # macOS reports a hard limit that it does not grant
            resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
        with suppress(OSError):  # Linux then forgets the peak memory of the workload before
            Path("/proc/self/clear_refs").write_text("5")
        task = self.task.rehearsal()
        with self.method.open(self.entry.source, self.workers) as read:
            read(task, task.blank(None))
        del read
        gc.collect()  # a file that is still mapped could not be evicted
        gc.freeze()

    def cold(self) -> Sample:
        self._delivery, self._open = self.task.blank(None), ExitStack()
        evicted = [evict(path) for path in self.entry.files]
        start = time.perf_counter()
        self._read = self._open.enter_context(self.method.open(self.entry.source, self.workers))
        self._delivery.open_s = time.perf_counter() - start
        return self._finish(start, all(evicted))

    def typical(self) -> Sample:
        assert self.entry.typical
        source, task = self.entry.typical
        trial = replace(self, entry=replace(self.entry, source=source), task=task)
        sample = trial.cold()
        trial.close()
        return sample

    def warm(self) -> Sample:
        # Blanking exposes a method that leaves the last sample's values in place.
        self._delivery = self.task.blank(self._delivery)
        gc.collect()
        return self._finish(time.perf_counter(), None)

    def values(self) -> list[Values]:
        return self.task.arrays(self._delivery)

    def close(self) -> None:
        """Give the memory and the files back while other methods take their turn."""
        self._open.close()
        del self._delivery, self._read
        gc.collect()

    def _finish(self, start: float, evicted: bool | None) -> Sample:
        self._read(self.task, self._delivery)
        seconds = time.perf_counter() - start
        peak_bytes, compute_s = _peak_rss_bytes(), self._delivery.compute_s
        digest = xxhash.xxh3_128()
        for array in self.values():
            digest.update(np.ascontiguousarray(array).data)
        wait_share = None if compute_s is None else 1 - compute_s / seconds
        open_s, hit_rate = self._delivery.open_s, self._delivery.hit_rate
        return Sample(seconds, open_s, digest.hexdigest(), peak_bytes, evicted, wait_share, hit_rate)


def _peak_rss_bytes() -> int:
    if sys.platform == "linux":  # where `ru_maxrss` starts from the parent's
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class OutOfTimeError(Exception):
    """The run's deadline came before a reply."""


@dataclass
class Remote:
    """Takes a `Trial` and rehearses it, and then calls its methods by name."""

    requests: IO[bytes]
    replies: IO[bytes]
    label: str = ""  # starts the message of any error
    deadline: float | None = None  # by `perf_counter`

    def __call__(self, name: str) -> Any:
        self.send(name)
        return self.receive()

    def send(self, request: str | Trial) -> None:
        with suppress(BrokenPipeError):  # `receive` reports it
            pickle.dump(request, self.requests)
            self.requests.flush()

    def receive(self) -> Any:
        left_s = None if self.deadline is None else max(0, self.deadline - time.perf_counter())
        with selectors.DefaultSelector() as waiting:
            waiting.register(self.replies, selectors.EVENT_READ)
            if not waiting.select(left_s):
                raise OutOfTimeError
        try:
            reply = pickle.load(self.replies)
        except (EOFError, pickle.UnpicklingError):
            raise GridtoolError(f"{self.label}: its process died; if memory ran out, lower --limit") from None
        if isinstance(reply, GridtoolError):
            raise GridtoolError(f"{self.label}: {reply}")
        return reply


@contextmanager
def isolated() -> Iterator[Remote]:
    """A new process, for one method's trials."""
    # multiprocessing would import the caller's script again, and run it unless it guards its main code.
    process = subprocess.Popen(
        [sys.executable, "-P", "-W", "ignore", "-c", f"from {__name__} import _serve; _serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        process_group=0,  # Ctrl-C reaches only the parent, which ends this process
    )
    assert process.stdin and process.stdout
    try:
        yield Remote(process.stdin, process.stdout)
    finally:
        process.kill()
        process.communicate()


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the replies
    with suppress(EOFError, BrokenPipeError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            if isinstance(request, Trial):
                trial, request = request, "rehearse"
            try:
                reply = getattr(trial, request)()
            except Exception as error:
                reply = GridtoolError(str(error).partition("\n")[0] or repr(error))
            pickle.dump(reply, replies, protocol=5)
            replies.flush()
            del reply
