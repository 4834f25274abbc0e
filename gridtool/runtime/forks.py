"""polars and Icechunk wait for ever on the threads that a fork left behind."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from gridtool.errors import GridtoolError

_inherited_polars: list[bool] = []
os.register_at_fork(after_in_child=lambda: _inherited_polars.append("polars" in sys.modules))


def check_unforked(name: object, verb: str = "parsed") -> None:
    if any(_inherited_polars):
        remedy = "open it before the fork, convert it first, or " if verb == "parsed" else ""
        raise GridtoolError(
            f"{name}: a table cannot be {verb} in a forked process; {remedy}start processes with spawn"
        )


def _is_fork() -> bool:
    """For a child that first imports this after its fork. Linux flags those that have not run exec."""
    with suppress(OSError):
        return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & 0x40)
    return False


_inherited_icechunk = ["icechunk" in sys.modules and _is_fork()]
os.register_at_fork(after_in_child=lambda: _inherited_icechunk.append("icechunk" in sys.modules))


def is_icechunk_inherited() -> bool:
    """Whether a call to Icechunk might wait for ever on the threads that a fork left behind."""
    return _inherited_icechunk[-1]
