"""What `pack` last reported, so that a rerun need not unpack archives or decode files to say it again."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from gridtool.cache.folder import RECEIPTS
from gridtool.io.guard import staging_folder
from gridtool.io.hashing import digest
from gridtool.io.places import stamp
from gridtool.store.typed import from_json, to_json
from gridtool.version import __version__

T = TypeVar("T")


class PackReceipt:
    """It holds while neither the pack nor `inputs`, which are all that decides the report, have changed."""

    def __init__(self, pack: Path, *inputs: object) -> None:
        self._pack, self._inputs = pack, digest(ascii((__version__, str(pack), inputs)).encode())
        self._place = RECEIPTS.entry_for(f"report on {pack.resolve()}")

    def read(self, kind: type[T]) -> T | None:
        with suppress(OSError, ValueError):
            seal, _, text = self._place.read_bytes().partition(b"\n")
            # What an interrupted run left is cleared up by a whole one.
            if seal == self._seal(text) and not staging_folder(self._pack.resolve()).exists():
                return from_json(text, kind)
        return None

    def write(self, report: object) -> None:
        with suppress(OSError, UnicodeError):  # it only saves time
            self._place.touch(0o600)  # it names classes and files
            self._place.write_bytes(self._seal(text := to_json(report)) + b"\n" + text)

    def _seal(self, text: bytes) -> bytes:
        return digest((self._inputs + stamp(self._pack)).encode() + text).encode()
