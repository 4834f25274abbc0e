"""Keep a reader from mixing the values of a store with those that an update puts in their place."""

from functools import partial
from pathlib import Path

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.files import Folder
from gridtool.io.stamp import trace
from gridtool.store.manifest import Manifest


def hold_to_revision(manifest: Manifest) -> None:
    """From now on, the store's folder gives no file once old cells have changed."""
    folder = manifest.folder
    if manifest.appending and manifest.appending.revises:
        raise DamageError(
            f"an update of {folder.name} is under way or was interrupted; run it again to finish it"
        )
    if isinstance(folder, Folder):
        folder.guard_with(partial(_check_revision, folder.path, manifest.revision))


def _check_revision(path: Path, revision: int) -> None:
    if (now := manifest_now(path)) and now.revision != revision:
        raise GridtoolError(f"{path} was updated while it was being read; open it again")


def manifest_now(path: Path) -> Manifest | None:
    """That of the folder which is at `path` now, be it a stand-in. A reader does not rely on its file."""
    try:
        return trace(set(), Manifest.at, path)
    except GridtoolError:  # a stand-in may have gone just then
        return trace(set(), Manifest.at, path)
