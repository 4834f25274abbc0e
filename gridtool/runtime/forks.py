"""polars waits for ever on the threads that a fork left behind."""

import os
import sys

from gridtool.errors import GridtoolError

_inherited_polars: list[bool] = []
os.register_at_fork(after_in_child=lambda: _inherited_polars.append("polars" in sys.modules))


def check_unforked(name: object, verb: str = "parsed") -> None:
    if any(_inherited_polars):
        remedy = "open it before the fork, convert it first, or " if verb == "parsed" else ""
        raise GridtoolError(
            f"{name}: a table cannot be {verb} in a forked process; {remedy}start processes with spawn"
        )
