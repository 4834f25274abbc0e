"""Where unpacked and downloaded bytes wait: in private files with no name, which no kill leaves."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.io.atomic import naming
from gridtool.io.files import OpenFile
from gridtool.io.scratch import cache_folder
from gridtool.io.source import Buffer
from gridtool.sizes import GiB, MiB, format_size

# Left free for others. It is also how much is written between two looks at the disk.
_SPARE_BYTES = 64 * MiB
# Members share a file up to this size, so that thousands of them take few descriptors.
_SHARED_BYTES = GiB

_this_thread = threading.local()


class ScratchFile(OpenFile):
    """One thread of one process appends to it. It goes with the last member that is in it."""

    def __init__(self, folder: Path) -> None:
        with tempfile.TemporaryFile(dir=folder) as file:
            self.fd = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.fd)
        self.name, self.size, self.stamp = f"the scratch file in {folder}", 0, self.stamp_now()
        self.owner = os.getpid(), folder


def check_room(folder: Path, nbytes: int, name: str) -> None:
    if nbytes + _SPARE_BYTES > (free := shutil.disk_usage(folder).free):
        needed = f"{format_size(nbytes + _SPARE_BYTES)} or more"
        is_cache = folder.is_relative_to(cache_folder())
        mover = "XDG_CACHE_HOME" if is_cache else "DEST (for bench, --work-dir)"
        raise GridtoolError(
            f"{name}: a scratch copy needs {needed} in {folder}, which has {format_size(free)} free; "
            f"make room, or choose a larger disk with {mover}"
        )


def keep(blocks: Iterable[Buffer], folder: Path, name: str) -> tuple[ScratchFile, range]:
    """Write the blocks, and say where they are."""
    file: ScratchFile | None = getattr(_this_thread, "file", lambda: None)()
    if file is None or file.owner != (os.getpid(), folder) or file.size > _SHARED_BYTES:
        file = ScratchFile(folder)
        _this_thread.file = weakref.ref(file)
    start = stop = file.size
    try:
        with naming(folder):
            for block in blocks:
                if (stop + len(block)) // _SPARE_BYTES > stop // _SPARE_BYTES:
                    check_room(folder, _SPARE_BYTES, name)
                rest = memoryview(block)
                while rest:
                    count = os.pwrite(file.fd, rest, stop)
                    rest, stop = rest[count:], stop + count
    except BaseException:
        os.ftruncate(file.fd, start)
        raise
    file.size = stop
    return file, range(start, stop)
