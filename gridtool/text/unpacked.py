"""The text of compressed files in one scratch file, for a shuffle that would inflate it again and again."""

import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from gridtool.cache.folder import scratch_place
from gridtool.runtime.threads import thread_map
from gridtool.sizes import KiB, MiB
from gridtool.text.file import TextFile, default_workers
from gridtool.text.frames import FRAME_BYTES
from gridtool.text.reader import Text
from gridtool.text.records import RecordFile

_STEP_BYTES = 40 * FRAME_BYTES
# Costs, as the bytes that could be inflated in the same time.
_RECORD_COST, _COPY_COST, _LEAST_SAVING = 1 * KiB, 5, 16 * MiB


class Unpacked:
    """It is written only once reading has cost as much, so the first records never wait long for it."""

    def __init__(self, text: Text[Any, Any]) -> None:
        self._text = text
        self._sizes = {part: it.text_bytes for part, it in enumerate(text._shards) if it.frames}
        self._share = sum(text._shards[part].records for part in self._sizes) / max(1, len(text))
        self._spent = 0.0
        self.places: dict[int, tuple[TextFile, int]] = {}  # where each file's text starts

    def expect(self, count: int, left: int) -> None:
        """`left` records are still to be read, `count` at a time."""
        total, records = sum(self._sizes.values()), count * self._share
        cost = min(total, records * FRAME_BYTES) + records * _RECORD_COST
        self._spent += cost
        if self._spent >= total and cost * left / count > _COPY_COST * total + _LEAST_SAVING:
            with suppress(OSError):  # it only saves time
                if shutil.disk_usage(folder := scratch_place(None)).free > 2 * total:
                    self._write(folder)
            self._sizes, self._share = {}, 0

    def _write(self, folder: Path) -> None:
        # It loses its name at once, so it goes with the process, however that ends.
        with NamedTemporaryFile(dir=folder) as named:
            copy, descriptor = TextFile(Path(named.name)), os.dup(named.fileno())
        places = {}
        with open(descriptor, "wb") as out:
            for part, size in self._sizes.items():
                places[part] = copy, out.tell()
                read = partial(_step, self._text.record_file(part), size)
                out.writelines(thread_map(read, range(0, size, _STEP_BYTES), default_workers()))
        copy.catch_up()
        self.places = places


def _step(file: RecordFile, size: int, start: int) -> bytearray:
    file.read_into(start, data := bytearray(min(_STEP_BYTES, size - start)))
    return data
