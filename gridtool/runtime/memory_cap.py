"""Hold `--max-memory` over the work that comes before a plan: reading headers and times."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gridtool.errors import GridtoolError
from gridtool.runtime.machine import resident_bytes
from gridtool.sizes import MiB

_cap_bytes: ContextVar[int | None] = ContextVar("cap_bytes", default=None)

# For work that goes a block at a time, and so does not ask.
_UNASKED_BYTES = 16 * MiB
# A cap that is named must leave room for the conversion too.
_CONVERSION_BYTES = 64 * MiB


@contextmanager
def capped(cap_bytes: int | None) -> Iterator[None]:
    token = _cap_bytes.set(cap_bytes)
    try:
        yield
    finally:
        _cap_bytes.reset(token)


def is_capped() -> bool:
    return _cap_bytes.get() is not None


def make_room(nbytes: int, purpose: str, in_all_bytes: int = 0) -> None:
    """Refuse if `nbytes` more would pass the cap. `in_all_bytes` is how much more `purpose` may come to."""
    if (cap := _cap_bytes.get()) is None:
        return
    held = resident_bytes()
    if held + nbytes + _UNASKED_BYTES > cap:
        megabytes = (held + max(nbytes, in_all_bytes) + _CONVERSION_BYTES) // 10_000_000 * 10 + 10
        raise GridtoolError(f"--max-memory is too small: {purpose} needs --max-memory {megabytes}MB or more")


def forks_that_fit(wanted: int) -> int:
    """How many copies of this process the cap has room for, up to `wanted`."""
    cap = _cap_bytes.get()
    return wanted if cap is None else min(wanted, cap // (resident_bytes() + _UNASKED_BYTES) - 1)
