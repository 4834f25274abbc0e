"""How an index names its files: from its own folder, so that they can move together, or else by URL."""

import glob
import os
import posixpath
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from gridtool.errors import GridtoolError
from gridtool.io.places import location, place_of
from gridtool.io.source import Location
from gridtool.lazy import cached_property


def scheme_of(name: str) -> str:
    return found[1] if (found := re.match(r"(\w+)://", name)) else ""


def refuse_local(holder: str, file: object) -> None:
    """Someone else's index or references could show their reader's own files as data."""
    if scheme_of(holder):  # which holds for a file in a remote archive too
        raise GridtoolError(
            f"{holder} is remote and points at the local file {file}; if you trust it, download it first"
        )


def without_secrets(where: Location) -> Location:
    if isinstance(where, Path):
        return where
    from gridtool.io.web.address import WebUrl

    return replace(where, query="", login="") if isinstance(where, WebUrl) else where


class Names:
    def __init__(self, index: Location) -> None:
        self.shown = str(index)
        self._ways: dict[str, str] = {}  # to other folders
        self.index = (
            Path(os.path.realpath(index)) if isinstance(index, Path) and index.is_symlink() else index
        )
        self._folder = os.path.dirname(os.path.abspath(self.index)) if isinstance(self.index, Path) else ""

    @cached_property
    def _real_folder(self) -> str:
        return os.path.realpath(self._folder)

    def location(self, name: str, is_glob: bool = False) -> Location:
        """For a local file, an absolute path."""
        if scheme_of(name):
            return location(name)
        index, escaped = self.index, glob.escape if is_glob else str
        if isinstance(index, Path) and "\0" not in name:
            folder = self._real_folder if name.startswith("..") else self._folder
            return Path(os.path.normpath(os.path.join(escaped(folder), name)))
        if isinstance(index, Path) or name.startswith("/"):
            refuse_local(self.shown, f"{name!r:.80}")
            raise GridtoolError(f"{self.shown} is in {place_of(index).noun}, and may not name {name!r:.80}")
        from gridtool.io.web.address import WebUrl

        if isinstance(index, WebUrl):  # the query is the index's own, but a login holds for its server
            path = posixpath.normpath(f"{posixpath.dirname(index.path).rstrip('/')}/{quote(name)}")
            return replace(index, path=path, query="")
        key = posixpath.normpath(posixpath.join("/", escaped(posixpath.dirname(index.key)), name))
        return replace(index, key=key.lstrip("/"))  # type: ignore[type-var]

    def name(self, where: Location) -> str:
        index = self.index
        if isinstance(where, Path):
            if not isinstance(index, Path):
                raise GridtoolError(
                    f"{index} cannot point at local files such as {where}; give a local --out"
                )
            path = os.path.abspath(where)
            if path.startswith(prefix := os.path.join(self._folder, "")) and ".." not in where.parts:
                return path.removeprefix(prefix)
            folder, name = os.path.split(where.absolute())
            if folder not in self._ways:
                self._ways[folder] = os.path.relpath(os.path.realpath(folder), self._real_folder)
            return os.path.normpath(os.path.join(self._ways[folder], name))
        from gridtool.io.remote.client import Url

        if isinstance(where, Url) and isinstance(index, Url) and replace(where, key=index.key) == index:
            name = posixpath.relpath(f"/{where.key}", f"/{posixpath.dirname(index.key)}")
            if self.location(name) == where:  # not so for a key such as a//b
                return name
        return str(without_secrets(where))
