"""Keep a store's parity fresh when the store changes."""

from contextlib import closing, suppress
from pathlib import Path

from gridtool.errors import DamageError, GridtoolError
from gridtool.parity.file import StoredParity
from gridtool.parity.protect import protect
from gridtool.runtime.threads import Progress
from gridtool.store.integrity import parity_path
from gridtool.store.manifest import Manifest


def renew_parity(store: Path, workers: int | None, progress: Progress | None) -> tuple[str, ...]:
    """If it has any, with the same code and overhead. Returns notes."""
    if not (parity_path(store).exists() and (manifest := Manifest.at(store))):
        return ()
    name = parity_path(store).name
    try:
        with closing(manifest.folder), suppress(DamageError):
            if StoredParity(store).protects(manifest):
                return ()
        protect(store, workers=workers, progress=progress)
    except (GridtoolError, PermissionError) as error:  # the store itself is done
        return (f"{name} was not renewed: {error}",)
    return (f"renewed {name}",)
