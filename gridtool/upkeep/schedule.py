"""When each part of a dataset was last found sound, in the user's cache folder for `verify --changed`."""

import json
from collections.abc import Collection
from contextlib import suppress
from copy import copy
from pathlib import Path

from gridtool.cache.folder import CHECK_RECORDS
from gridtool.io.atomic import replacing
from gridtool.io.hashing import digest
from gridtool.io.stamp import visible_stamp
from gridtool.parity.file import parity_path
from gridtool.store.checksums import Extent
from gridtool.store.manifest import Manifest
from gridtool.store.typed import from_json

# Rot leaves a file's times alone, so this many runs check everything, changed or not.
_RUNS_FOR_ALL = 10
_PARITY = "../parity"


class CheckSchedule:
    """The parts are the manifest's extents, and the parity. A record that cannot be read counts as none."""

    def __init__(self, dataset: Path, manifest: Manifest) -> None:
        self.dataset, self._manifest, parity = dataset, manifest, parity_path(dataset)
        self._path = CHECK_RECORDS.entry_for(dataset.resolve())
        # Each part is named by its state, so one that has changed is one that was never checked.
        self._names: dict[Extent, str] = {}
        for key, extents in manifest.objects.items():
            state = visible_stamp(dataset / key)
            self._names |= {it: digest(ascii((it, state)).encode()) for it in extents}
        self._parity = Extent(_PARITY, 0, parity.stat().st_size if parity.exists() else 0, b"")
        self._names[self._parity] = digest(ascii(visible_stamp(parity)).encode())
        self._checked_in_run: dict[str, int] = {}
        with suppress(OSError, ValueError):
            self._checked_in_run = from_json(self._path.read_bytes(), dict[str, int])
        self._due = set(self._names)

    def narrow(self) -> Manifest:
        """Keep to what has changed and what is longest unchecked. The result lists those extents alone."""
        known = [it for it, name in self._names.items() if name in self._checked_in_run]
        allowance = sum(it.length for it in self._names) / _RUNS_FOR_ALL
        for extent in sorted(known, key=lambda it: self._checked_in_run[self._names[it]]):
            if allowance <= 0:
                self._due.remove(extent)
            allowance -= extent.length
        objects = {}
        for key, extents in self._manifest.objects.items():
            if due := [it for it in extents if it in self._due]:
                # The last extent gives the object's size, so an empty one stands in for it.
                end = [] if due[-1] is extents[-1] else [Extent(key, extents[-1].stop, 0, b"")]
                objects[key] = due + end
        narrowed = copy(self._manifest)
        narrowed.objects = objects
        return narrowed

    @property
    def parity_is_due(self) -> bool:
        return self._parity in self._due

    @property
    def due_bytes(self) -> int:
        return sum(extent.length for extent in self._due if extent is not self._parity)

    def record(self, damaged: Collection[str], parity_is_sound: bool) -> None:
        run = max(self._checked_in_run.values(), default=0) + 1
        left_out = {*damaged} if parity_is_sound else {*damaged, _PARITY}
        runs = {
            name: run if extent in self._due else self._checked_in_run[name]
            for extent, name in self._names.items()
            if extent.key not in left_out
        }
        with suppress(OSError):  # it only saves time
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self._path) as file:
                file.write(json.dumps(runs).encode())
