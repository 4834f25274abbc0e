"""Parquet files as polars reads them."""

import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.source import ByteSource
from gridtool.sizes import MiB

OVERFLOWN = 2**63 - 1  # what polars reads for a date that nanoseconds cannot count
_COPY_BYTES = 8 * MiB

# polars would refuse a zone such as +05:30. Dates are stored in UTC, so no zone is ever used.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
# Importing polars makes waits resume after Ctrl-C, so one for a stalled thread would go on.
signal.siginterrupt(signal.SIGINT, True)


def scan(path: str, schema: dict[str, pl.DataType] | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False, schema=schema)


@contextmanager
def reading_parquet(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0][:120]
        if "precision must be between" in cause:
            raise GridtoolError(
                f"{name} has decimals of more than 38 digits, which cannot be read; write them as text"
            ) from None
        raise DamageError(f"{name} cannot be read as Parquet, and may be cut short: {cause}") from None


@contextmanager
def local_copy(remote: ByteSource, parent: Path) -> Iterator[str]:
    """polars gets only local files, so that gridtool's own client makes every request."""
    with tempfile.NamedTemporaryFile(dir=parent) as copy:
        for start in range(0, remote.size, _COPY_BYTES):
            copy.write(remote.read(start, min(_COPY_BYTES, remote.size - start)))
        copy.flush()
        yield copy.name
