"""Who may use a file, and how to give a new file the same readers and writers as its source."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import and_
from pathlib import Path

_ACL = "system.posix_acl_access"
_OWNER, _GROUP, _OTHERS = 0o700, 0o070, 0o007


@dataclass(frozen=True)
class Access:
    owner: int
    group: int
    mode: int
    acl: bytes | None = None

    @classmethod
    def of(cls, path: Path | str | int) -> "Access":
        status, acl = os.stat(path), None
        with suppress(OSError, AttributeError):  # none, or a system without them
            acl = os.getxattr(path, _ACL)
        return cls(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), acl)

    def __and__(self, other: "Access") -> "Access":
        """What both allow."""
        if (self.group, self.acl) == (other.group, other.acl):
            return replace(self, mode=self.mode & other.mode)
        # The group of the one that all may read matters less.
        kept, blurred = (other, self) if self.mode & 0o044 == 0o044 and not self.acl else (self, other)
        return replace(kept, owner=self.owner, mode=kept.mode & blurred._for_any_group().mode)

    def _for_any_group(self) -> "Access":
        """Under another group, anyone may fall in either class, so both get what both had."""
        common = 0 if self.acl else self.mode >> 3 & self.mode & _OTHERS  # an ACL may shut anyone out
        return replace(self, mode=self.mode & ~(_GROUP | _OTHERS) | common << 3 | common, acl=None)

    def behind(self, folder: Path) -> "Access":
        """Less whoever cannot enter `folder`."""
        gate = Access.of(folder)
        mode = sum(bits for bits in (_GROUP, _OTHERS) if gate.mode & bits & 0o011) | _OWNER
        return self if mode == 0o777 else self & replace(gate, mode=mode)

    def for_derived_file(self) -> "Access":
        """Parity or an index is no program, and its owner may renew it."""
        return replace(self, mode=self.mode & 0o666 | 0o600)

    def give_to(self, target: Path | str | int) -> None:
        """Only root can give a file away, and only a member can give it to a group."""
        found = Access.of(target)
        if found == self:
            return
        if (found.owner, found.group) != (self.owner, self.group):
            with suppress(OSError):
                os.chown(target, self.owner if os.geteuid() == 0 else -1, self.group)
        allowed = self if os.stat(target).st_gid == self.group else self._for_any_group()
        if allowed.acl != found.acl:
            try:
                if allowed.acl:
                    os.setxattr(target, _ACL, _masked(allowed.acl, allowed.mode))
                else:
                    os.removexattr(target, _ACL)
            except OSError:
                allowed = allowed._for_any_group()
        with suppress(OSError):  # a file system without modes
            os.chmod(target, allowed.mode)


def _masked(acl: bytes, mode: int) -> bytes:
    """Setting an ACL sets the mode too, which must not be wider than `mode` even until the next call."""
    entries = bytearray(acl)
    for at in range(4, len(entries), 8):  # after the version: a tag, permissions and an id each
        entries[at + 2] &= {0x10: mode >> 3, 0x20: mode}.get(entries[at], 7) & 7  # the mask, and others
    return bytes(entries)


def common_access(dataset: Path) -> Access:
    """What every file of a dataset allows, to those who can reach it."""
    tree = list(os.walk(dataset))
    files = dict.fromkeys(it for folder, _, names in tree for it in _accesses(folder, names))
    return reduce(Access.behind, (Path(folder) for folder, _, _ in tree), reduce(and_, files))


class Precedents:
    """The access for what is put in a dataset: that of what it replaces, or else of its neighbours."""

    def __init__(self, dataset: Path) -> None:
        self._dataset = dataset
        self._neighbours = cache(self._find_neighbours)

    def file(self, key: Path | str) -> Access:
        path = self._dataset / key
        return Access.of(path) if path.is_file() else self._neighbours(path.parent)[0]

    def folder(self, key: Path | str) -> Access:
        path = self._dataset / key
        return Access.of(path) if path.is_dir() else self._neighbours(path.parent)[1]

    def _find_neighbours(self, folder: Path) -> tuple[Access, Access]:
        """Of the first files at or below `folder`, or else above it, and of the folder that holds them."""
        for inner, subfolders, names in os.walk(folder):
            subfolders.sort()
            if files := _accesses(inner, names):
                return reduce(and_, files), Access.of(Path(inner))
        if folder != self._dataset:
            return self._neighbours(folder.parent)
        own = Access.of(folder)
        return replace(own, mode=own.mode & 0o666), own

    def give_to_tree(self, root: Path) -> None:
        """`root` comes last, so that it can keep everything private until then."""
        for folder, _, names in os.walk(root, topdown=False):
            key = Path(folder).relative_to(root)
            for name in names:
                self.file(key / name).give_to(Path(folder, name))
            self.folder(key).give_to(Path(folder))

    def make_folders(self, key: Path, scratch: Path) -> None:
        """Each is made in `scratch` and moved in, so that a kill leaves none with the wrong access."""
        for inner in (*reversed(key.parents), key):
            if not (self._dataset / inner).is_dir():
                made = scratch / f"folder-{os.urandom(8).hex()}"
                made.mkdir(_OWNER)
                self.folder(inner).give_to(made)
                made.rename(self._dataset / inner)


def _accesses(folder: str, names: list[str]) -> list[Access]:
    """The different ones among a folder's files, but for what a killed run or the Finder left."""
    paths = (Path(folder, name) for name in sorted(names) if not name.endswith((".partial", ".DS_Store")))
    return list(dict.fromkeys(Access.of(path) for path in paths if path.exists()))
