"""References as the tree of a Zarr store."""

import json
from collections.abc import Iterable
from contextlib import suppress

from gridtool.errors import GridtoolError
from gridtool.formats.references.codecs import GribCodec, json_as_text
from gridtool.formats.references.document import MALFORMED, parse
from gridtool.formats.references.targets import Target, resolve
from gridtool.io.files import LOCAL
from gridtool.io.places import SourceFile
from gridtool.io.source import ByteSource, Location, Tree
from gridtool.model.dataset import base_name, group_of, path_in

_METADATA = (".zgroup", ".zarray", ".zattrs", "zarr.json")


class ReferenceTree(Tree):
    knows_keys = True

    def __init__(self, path: Location) -> None:
        self.file, self.name = SourceFile(path), str(path)
        source = self.file.open()
        self.refs, marks = parse(self.name, bytes(source.read(0, source.size)))
        self.file.close()
        urls = dict.fromkeys(it[0] for it in self.refs.values() if isinstance(it, tuple))
        self.targets = {url: Target(resolve(url, self.name), self.name, marks.get(url)) for url in urls}
        self.place = max(
            (it.place for it in self.targets.values()), key=lambda it: it.latency_s, default=LOCAL
        )
        self.grib: dict[str, GribCodec] = {}  # by array
        self._metadata = [key for key in self.refs if key.endswith(_METADATA) and base_name(key) in _METADATA]
        for key in [it for it in self._metadata if it.endswith(".zarray")]:
            self._add_groups_above(group_of(key))
            with suppress(*MALFORMED):  # zarr-python will say what is wrong with it
                self._adapt(key)
        if not self._metadata:
            raise GridtoolError(f"{self.name} has references, but no .zgroup or .zarray among them")

    def _add_groups_above(self, path: str) -> None:
        """An array in a group that is not declared would be passed over."""
        while path:
            path = group_of(path)
            if (key := path_in(path, ".zgroup")) not in self.refs:
                self.refs[key] = b'{"zarr_format": 2}'
                self._metadata.append(key)

    def _adapt(self, key: str) -> None:
        """Take kerchunk's own codecs out of an array's description."""
        array, path = json.loads(self.read(key) or b""), group_of(key)
        (codec,) = filter(None, [*(array.get("filters") or ()), array.get("compressor")])
        if codec["id"] == "grib" and array["dtype"] in ("<f4", "<f8") and array["order"] == "C":
            self.grib[path], filters = GribCodec(codec | {"dtype": array["dtype"]}), None
        elif codec["id"] == "json2" and array["dtype"] == "|O" and array["order"] == "C":
            chunks = [it for it in self.refs if group_of(it) == path and base_name(it) not in _METADATA]
            self.refs |= {it: json_as_text(self.read(it) or b"") for it in chunks}
            filters = [{"id": "vlen-utf8"}]
        else:
            return
        self.refs[key] = json.dumps(array | {"filters": filters, "compressor": None}).encode()

    def sizes(self) -> dict[str, int]:
        """Only what describes the store is listed, since zarr-python goes through it for each group."""
        return {key: self.size_of(key) or 0 for key in self._metadata}

    def size_of(self, key: str) -> int | None:
        found = self.refs.get(key, b"")
        return len(found) if isinstance(found, bytes) else found[2]

    def read(self, key: str) -> bytes | None:
        if not isinstance(found := self.refs.get(key), tuple):
            return found
        url, offset, length = found
        file = self.targets[url].open()
        return bytes(file.read(offset, file.size if length is None else length))

    def open(self, key: str) -> ByteSource | None:
        raise GridtoolError(f"{self.name} points at Zarr shards, such as {key}; open that store itself")

    def note(self, array: str, keys: Iterable[str] = ()) -> None:
        for found in map(self.refs.get, keys):
            if isinstance(found, tuple):
                self.targets[found[0]].check()

    def close(self) -> None:
        for target in self.targets.values():
            target.close()
