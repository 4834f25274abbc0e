"""One look at a file or a folder, which all formats share to tell whether it is theirs."""

from collections.abc import Sequence
from operator import call
from pathlib import Path

from gridtool.errors import GridtoolError, RefusedError
from gridtool.io.places import open_tree, place_of
from gridtool.io.signatures import HEAD_BYTES
from gridtool.io.source import Location
from gridtool.lazy import cached_property
from gridtool.store.manifest import MANIFEST, MARKER, Manifest


class Probe:
    def __init__(self, path: Location, markers: Sequence[str] = ()) -> None:
        """Where each question is a request, the `markers` are asked for at once with the file."""
        self.path, place = path, place_of(path)
        is_named_as_file = not place.is_writable and path.suffix not in ("", ".zarr")
        keys = () if place.can_rename or is_named_as_file else (MARKER, *markers)
        answers = place.map(call, [(path / key).is_file for key in keys])
        try:
            self.file, refusal = place.open(path), None  # no file for a folder
        except RefusedError as error:  # as S3 answers about a folder, to those who may not list
            self.file, refusal = None, error
        self._known = dict(zip(keys, answers, strict=True))
        if refusal and not any(self._known.values()):
            raise refusal
        self.head = bytes(self.file.read(0, min(self.file.size, HEAD_BYTES))) if self.file else b""
        if not place.can_rename and self.has(MARKER) and not self.has(MANIFEST):
            raise GridtoolError(f"{path} is not finished; run its conversion again")

    def has(self, key: str) -> bool:
        """Whether it is a folder with this file."""
        return not self.file and (self._known[key] if key in self._known else (self.path / key).is_file())

    @cached_property
    def manifest(self) -> Manifest | None:
        return Manifest.read(open_tree(self.path)) if isinstance(self.path, Path) and not self.file else None
