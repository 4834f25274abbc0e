"""Wait for a request for as long as bytes move, however slowly, and no longer.

obstore can only limit a request's whole time, and tells nothing of an upload's progress. The kernel does.
"""

import os
import re
import socket
import stat
import struct
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from gridtool.errors import GridtoolError
from gridtool.runtime.threads import check_interrupt

R = TypeVar("R")

_ATTEMPTS, _POLL_S = 3, 0.1
_ACKED_AND_RECEIVED = struct.Struct("120xQQ")  # in Linux's tcp_info
_UNITS_S = {"ms": 1e-3, "msec": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}


class StalledError(Exception):
    pass


class _Link:
    """Requests share a link, so one may wait long for its turn. It has stalled when none of them moves."""

    def __init__(self) -> None:
        self.stalls, self.moved_at = 0, 0.0
        self._looked_at, self._traffic, self._lock = 0.0, dict[int, object](), threading.Lock()

    def look(self, patience_s: float) -> None:
        with self._lock:
            now = time.monotonic()
            if now - max(self._looked_at, self.moved_at) < patience_s / 8:
                return
            before, self._traffic, self._looked_at = self._traffic, _traffic(), now
            if self._traffic.items() - before.items():
                self.moved_at = now
            elif now - self.moved_at >= patience_s:
                self.stalls, self.moved_at = self.stalls + 1, now


_link = _Link()


def patiently(request: Callable[[], Awaitable[R]]) -> R:
    """The result of `request`, which is begun anew if it stalls, and dropped at Ctrl-C."""
    import asyncio

    async def run() -> R:
        return await request()

    for _ in range(_ATTEMPTS):
        check_interrupt()
        _link.moved_at, stalls = time.monotonic(), _link.stalls
        future = asyncio.run_coroutine_threadsafe(run(), _loop())
        try:
            while stalls == _link.stalls:
                try:
                    future.exception(_POLL_S)
                except TimeoutError:
                    check_interrupt()
                    _link.look(patience_s())
                else:
                    return future.result()
        finally:
            future.cancel()
            del future  # its error refers to this frame
    raise StalledError


def patience_s() -> float:
    text = os.environ.get("AWS_TIMEOUT", "30s")
    spans = re.findall(r"([\d.]+)\s*(msec|ms|[smhd])", text)
    if not spans:
        raise GridtoolError("AWS_TIMEOUT needs a number and a unit, as in 30s")
    return sum(float(number) * _UNITS_S[unit] for number, unit in spans)


@cache
def _loop() -> Any:
    """Threads that race here start one loop each, which does no harm."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="gridtool-requests", daemon=True).start()
    return loop


def _traffic() -> dict[int, object]:
    """Counts that change when bytes get through: by connection to a store, or else for the machine."""
    if sys.platform != "linux":
        import psutil

        return {0: sum(psutil.net_io_counters()[:2]) >> 16}
    counts: dict[int, object] = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError, struct.error):
            if stat.S_ISSOCK((found := os.fstat(descriptor)).st_mode):
                # SOCK_NONBLOCK keeps Python from changing the mode, which the copy shares.
                with socket.fromfd(
                    descriptor, socket.AF_INET6, socket.SOCK_STREAM | socket.SOCK_NONBLOCK
                ) as it:
                    info = it.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _ACKED_AND_RECEIVED.size)
                    if it.getpeername()[1] in PORTS:
                        counts[found.st_ino] = _ACKED_AND_RECEIVED.unpack(info)
    return counts


# Where stores and proxies listen. Other traffic, such as a cluster's, must not hide a stall.
PORTS = {80, 443}
