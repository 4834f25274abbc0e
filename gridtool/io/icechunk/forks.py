"""Icechunk's threads do not survive a fork, so a forked child has a fresh process make its calls."""

import os
import pickle
import subprocess
import sys
import threading
from functools import cache, lru_cache, partial
from typing import Any

from gridtool.errors import GridtoolError
from gridtool.io.icechunk.session import Reader

_lock = threading.Lock()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _server.cache_clear()


class ServedReader:
    """Stands for `Reader.at(*opening)`."""

    def __init__(self, *opening: object) -> None:
        self._opening = opening

    def __getattr__(self, method: str) -> Any:
        return partial(_ask, self._opening, method)


@cache
def _server() -> "subprocess.Popen[bytes]":
    """It ends when its input does, and so with this process."""
    code = f"import sys; sys.path[:] = {[*map(str, sys.path)]!r}; from {__name__} import serve; serve()"
    # Unbuffered, so that a later fork inherits no half of a request. Ctrl-C is not meant for it.
    return subprocess.Popen(
        [sys.executable, "-c", code], 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )


def _ask(opening: tuple[object, ...], method: str, *arguments: object) -> Any:
    with _lock:
        server = _server()
        assert server.stdin and server.stdout
        try:
            server.stdin.write(pickle.dumps((opening, method, arguments)))
            with open(server.stdout.fileno(), "rb", closefd=False) as replies:
                result = pickle.load(replies)
        except BaseException as error:  # the next request must not get this one's reply
            _server.cache_clear()
            with server:
                server.kill()
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise GridtoolError(f"{opening[0]}: the process that reads it for this fork ended") from None
            raise
    if isinstance(result, Exception):
        raise result
    return result


def serve() -> None:
    replies, pinned = os.fdopen(os.dup(1), "wb"), lru_cache(maxsize=64)(Reader.at)
    os.dup2(2, 1)  # for Icechunk's log
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        opening, method, arguments = pickle.load(sys.stdin.buffer)
        is_id = opening[-1]  # a branch may have moved since the last call
        try:
            result = getattr((pinned if is_id else Reader.at)(*opening), method)(*arguments)
        except Exception as error:
            result = error if isinstance(error, GridtoolError) else GridtoolError(f"{opening[0]}: {error}")
        pickle.dump(result, replies)
        replies.flush()


os.register_at_fork(after_in_child=_after_fork)
