"""Know when a destination is already the result of a job.

A store holds no clock, so that the same input gives the same bytes, and cannot tell by itself whether its
sources have changed. A receipt in the user's cache folder says that neither side has been touched since they
last matched. Without one, as after a fresh checkout, the values are compared.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gridtool.errors import DamageError
from gridtool.io.hashing import digest
from gridtool.io.places import open_tree, stamp
from gridtool.io.source import Location
from gridtool.runtime.machine import cache_folder
from gridtool.store.integrity import faults
from gridtool.store.manifest import Manifest


def write_receipt(dest: Location, job: str) -> None:
    with suppress(OSError):  # it only saves time
        _receipt(dest).parent.mkdir(parents=True, exist_ok=True)
        _receipt(dest).write_text(job + stamp(dest))


def is_result_of(
    dest: Location, job: str, same_layout: Callable[[], bool], same_values: Callable[[], bool], thorough: bool
) -> bool:
    """With `thorough`, damage that left the files' times alone counts too."""
    has_receipt = False
    with suppress(OSError):
        has_receipt = _receipt(dest).read_text() == job + stamp(dest)
    try:
        if has_receipt and not thorough:
            return True
        if not same_layout():
            return False
        manifest = Manifest.read(open_tree(dest)) if dest.is_dir() else None
        if manifest and any(faults(manifest)):
            return False
        return has_receipt or same_values()
    except DamageError:
        return False


def _receipt(dest: Location) -> Path:
    return cache_folder() / "receipts" / digest(os.fsencode(str(dest.resolve())))
