"""The calls into ecCodes, which is loaded on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from gridtool.extras import require


@cache
def eccodes() -> Any:
    return require("eccodes", "reading GRIB")


@contextmanager
def opened(message: bytes) -> Iterator[int]:
    """A handle on a message of one field."""
    handle = eccodes().codes_new_from_message(message)
    try:
        yield handle
    finally:
        eccodes().codes_release(handle)
