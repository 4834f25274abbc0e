"""A second folder with the same files, which takes no room where they can be hard links."""

import errno
import os
import shutil
from collections.abc import Container
from pathlib import Path

from gridtool.io.access import Access
from gridtool.io.atomic import flush


def link_file(source: Path | str, target: Path | str) -> None:
    """A copy serves where the file system has no hard links, or allows none to another user's file."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        shutil.copy2(source, target, follow_symlinks=False)
        if not os.path.islink(target):
            Access.of(Path(source)).give_to(Path(target))
            flush(Path(target))


def link_tree(source: Path, target: Path, without: Container[str] = ()) -> list[str]:
    """Returns the folders that it made. Each has the access of its original."""
    made: list[str] = []

    def link(old: str, new: str, prefix: str) -> None:
        os.mkdir(new, 0o700)
        made.append(new)
        with os.scandir(old) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    link(entry.path, f"{new}/{entry.name}", f"{prefix}{entry.name}/")
                elif prefix + entry.name not in without:
                    link_file(entry.path, f"{new}/{entry.name}")
        Access.of(old).give_to(new)

    link(str(source), str(target), "")
    return made
