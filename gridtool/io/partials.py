"""Names for files that are written with no lock. Each names its writer, so that a dead one's can go."""

import os
import re
import time
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from gridtool.io.hashing import digest
from gridtool.io.lock import container_line

_NAME = re.compile(r"\.(?P<machine>[0-9a-f]{16})(?P<pid>[0-7][0-9a-f]{7})[0-9a-f]{8}\.partial")
_ABANDONED_S = 86_400  # another machine's processes cannot be asked


def new_partial(folder: Path) -> Path:
    _clear(folder.absolute(), os.getpid())
    return folder / f".{_machine()}{os.getpid():08x}{os.urandom(4).hex()}.partial"


@cache
def _machine() -> str:
    return digest(os.fsencode(os.uname().nodename) + container_line())[:16]


@lru_cache(maxsize=4096)
def _clear(folder: Path, by_pid: int) -> None:
    """Once for each process, which may be writing the indexes of a million shards there."""
    with suppress(OSError):
        for match in filter(None, map(_NAME.fullmatch, os.listdir(folder))):
            with suppress(OSError):
                path = folder / match[0]
                is_dead = match["machine"] == _machine() and _has_ended(int(match["pid"], 16))
                if is_dead or time.time() - path.lstat().st_ctime > _ABANDONED_S:
                    path.unlink()


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
