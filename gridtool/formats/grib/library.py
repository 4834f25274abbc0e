"""The calls into ecCodes, which is loaded on first use."""

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from gridtool.extras import require
from gridtool.formats.grib.sections import CorruptError
from gridtool.model.arrays import Values
from gridtool.runtime.threads import fork_safe_lock

_calls: set[object] = set()


def _wait_for_calls() -> None:
    while _calls:
        time.sleep(0.001)


# A fork first takes the gate, and then waits.
os.register_at_fork(before=_wait_for_calls)
_gate = fork_safe_lock()


@contextmanager
def calling() -> Iterator[None]:
    """Around each use of a handle. Threads may overlap, but a child must not inherit ecCodes' locks held."""
    call = object()
    try:
        with _gate:
            if not _is_thread_safe():
                yield
                return
            _calls.add(call)
        yield
    finally:
        _calls.discard(call)


@cache
def eccodes() -> Any:
    return require("eccodes", "reading GRIB")


@cache
def _is_thread_safe() -> bool:
    """The wheels are. A system's own build may not be."""
    return "THREADS" in eccodes().codes_get_features(eccodes().CODES_FEATURES_ENABLED)


class Handle:
    """A message of one field, for one thread."""

    def __init__(self, message: bytes) -> None:
        self.message, self._codes = message, eccodes()
        try:
            self._id = self._codes.codes_new_from_message(message)
        except self._codes.CodesInternalError as error:
            raise CorruptError(f"ecCodes cannot read it ({error})") from None
        weakref.finalize(self, self._codes.codes_release, self._id).atexit = False

    def get(self, key: str, kind: type | None = None) -> Any:
        try:
            if self._codes.codes_get_size(self._id, key) > 1:
                return self._codes.codes_get_array(self._id, key, kind)
            return self._codes.codes_get(self._id, key, kind)
        except self._codes.CodesInternalError:
            return None

    def key_names(self, namespace: str | None) -> list[str]:
        codes, names = self._codes, []
        keys = codes.codes_keys_iterator_new(self._id, namespace)
        try:
            if namespace is None:
                codes.codes_skip_computed(keys)
            while codes.codes_keys_iterator_next(keys):
                names.append(codes.codes_keys_iterator_get_name(keys))
        finally:
            codes.codes_keys_iterator_delete(keys)
        return names

    def values(self, points: int) -> Values:
        """Doubles, since the floats that ecCodes gives are not always those rounded."""
        try:
            if (count := self._codes.codes_get_size(self._id, "values")) != points:
                raise CorruptError(f"it has {count:,} values for {points:,} points")
            # The default is 9999, which a real value can be.
            self._codes.codes_set(self._id, "missingValue", np.nan)
            return np.asarray(self._codes.codes_get_values(self._id))
        except self._codes.CodesInternalError as error:
            raise CorruptError(f"ecCodes cannot decode it ({error})") from None
