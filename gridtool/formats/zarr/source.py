"""Open Zarr: by gridtool's manifest while that holds, and otherwise as anyone's."""

from dataclasses import replace

from gridtool.errors import DamageError
from gridtool.formats.schema import stored_dataset
from gridtool.formats.zarr.array import ZarrArray
from gridtool.formats.zarr.edits import edited_metadata
from gridtool.io.places import open_tree
from gridtool.io.source import Location
from gridtool.model.dataset import Dataset, listing
from gridtool.store.manifest import MANIFEST, Manifest


def open_zarr(path: Location) -> Dataset:
    folder = open_tree(path)
    manifest, edited = Manifest.read(folder), []
    while manifest:
        if not (edited := edited_metadata(manifest)):
            return open_own(manifest)
        # If the manifest has moved on too, it was an append of ours that changed the metadata just now.
        manifest = now if (now := manifest.current()) != manifest else None
    from gridtool.formats.zarr.foreign import open_foreign

    note = f"{listing(edited, 3)} in {path} changed since gridtool wrote it, so it is read as anyone's Zarr"
    return replace(open_foreign(folder), notes=(note,) if edited else ())


def open_own(manifest: Manifest) -> Dataset:
    """A store as its manifest describes it, whatever has become of its other metadata."""
    if not manifest.grid.zarr_format:
        raise DamageError(f"{manifest.folder.name}/{MANIFEST} is damaged: 'zarr_format' is missing")
    return stored_dataset(manifest, ZarrArray.of_ours)
