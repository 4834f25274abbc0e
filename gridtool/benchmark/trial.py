"""One method on one workload, timed in a process of its own.

The method's heap, threads and library caches then cannot help or hinder another's, and its peak memory is
its own. `Trial` lives in that process; `isolated` starts it and calls it through a pair of pipes.
"""

import gc
import os
import pickle
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from gridtool.benchmark.methods import Buffers, Method, Reader
from gridtool.benchmark.pagecache import evict
from gridtool.benchmark.workloads import Reads
from gridtool.errors import GridtoolError

# Calls the `Trial` method of the given name.
Remote = Callable[[str], Any]


@dataclass(frozen=True)
class Sample:
    seconds: float
    digest: str  # of the values delivered
    peak_rss_bytes: int
    evicted: bool | None


class Trial:
    _buffers: Buffers
    _read: Reader

    def __init__(self, method: Method, path: Path, reads: Reads, workers: int | None) -> None:
        self._method, self._path, self._reads, self._workers = method, path, reads, workers
        self._open = ExitStack()

    def rehearse(self) -> None:
        """Libraries import much on first use. Reading one step now keeps all of that off the clock."""
        reads = self._reads.first_step()
        with self._method.open(self._path, self._workers) as read:
            read(reads, _allocate(reads))

    def cold(self) -> Sample:
        self._buffers = _allocate(self._reads)
        self._prepare()
        evicted = evict(self._path)
        start = time.perf_counter()
        self._read = self._open.enter_context(self._method.open(self._path, self._workers))
        return self._finish(start, evicted)

    def warm(self) -> Sample:
        self._prepare()
        return self._finish(time.perf_counter(), None)

    def values(self) -> list[NDArray[Any]]:
        return [array for out in self._buffers for array in out.values()]

    def close(self) -> None:
        """Give the memory back while other methods take their turn."""
        self._open.close()
        del self._buffers, self._read

    def _prepare(self) -> None:
        # Overwriting the buffers exposes a method that leaves the last sample's values in place.
        for array in self.values():
            array.fill(111)
        gc.collect()

    def _finish(self, start: float, evicted: bool | None) -> Sample:
        self._read(self._reads, self._buffers)
        seconds = time.perf_counter() - start
        digest = xxhash.xxh3_128()
        for array in self.values():
            digest.update(array.data)
        return Sample(seconds, digest.hexdigest(), _peak_rss_bytes(), evicted)


def _allocate(reads: Reads) -> Buffers:
    return [
        {field.name: np.empty(request.shape(field), field.dtype) for field in request.fields}
        for request in reads.requests
    ]


def _peak_rss_bytes() -> int:
    if sys.platform == "linux":  # where `ru_maxrss` starts from the parent's
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@contextmanager
def isolated(trial: Trial, label: str) -> Iterator[Remote]:
    """Move `trial` to a new process. `label` starts the message of any error from it."""
    # multiprocessing would import the caller's script again, and run it unless it guards its main code.
    process = subprocess.Popen(
        [sys.executable, "-P", "-W", "ignore", "-c", f"from {__name__} import _serve; _serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        process_group=0,  # Ctrl-C reaches only the parent, which ends this process
    )
    requests, replies = process.stdin, process.stdout
    assert requests and replies

    def call(name: str) -> Any:
        try:
            pickle.dump(name, requests)
            requests.flush()
            reply = pickle.load(replies)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise GridtoolError(f"{label}: its process died; if memory ran out, lower --steps") from None
        if isinstance(reply, GridtoolError):
            raise GridtoolError(f"{label}: {reply}")
        return reply

    try:
        pickle.dump(trial, requests)
        yield call
    finally:
        process.kill()
        process.communicate()


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the replies
    with suppress(EOFError, BrokenPipeError):
        trial = pickle.load(sys.stdin.buffer)
        while True:
            name = pickle.load(sys.stdin.buffer)
            try:
                reply = getattr(trial, name)()
            except Exception as error:
                reply = GridtoolError(str(error).partition("\n")[0] or repr(error))
            pickle.dump(reply, replies, protocol=5)
            replies.flush()
            del reply
