"""Pick the special trees out of a dataset's files. Local folders do not load their code."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gridtool.io.source import Tree

if TYPE_CHECKING:
    from gridtool.io.icechunk.snapshot import Snapshot
    from gridtool.io.remote.objects import Prefix


def snapshots_among(files: Iterable[object]) -> "list[Snapshot]":
    if not (trees := _not_local(files)):
        return []
    from gridtool.io.icechunk.snapshot import SnapshotTree

    return [it.snapshot for it in trees if isinstance(it, SnapshotTree)]


def unsurveyed(files: Iterable[object]) -> "list[Prefix]":
    """The stores among them whose stamps do not cover every object, since that would take a long listing."""
    if not (trees := _not_local(files)):
        return []
    from gridtool.io.remote.objects import Prefix

    return [it for it in trees if isinstance(it, Prefix) and not it.is_surveyed]


def _not_local(files: Iterable[object]) -> list[Tree]:
    return [it for it in files if isinstance(it, Tree) and it.local_path is None]
