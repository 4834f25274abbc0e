"""What has become of a store since it was opened."""

from gridtool.errors import DamageError
from gridtool.formats.zarr.edits import edited_metadata
from gridtool.io.files import Folder
from gridtool.io.source import Tree
from gridtool.store.content import StoredDataset
from gridtool.store.revisions import manifest_now

_PACKING_ATTRS = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def appended_state(folder: Tree) -> str | None:
    """If a store has changed by our appends alone since it was opened: how far they have come."""
    if (
        not isinstance(folder, Folder)
        or not isinstance(before := folder.opened_as, StoredDataset)
        or not (now := manifest_now(folder.path))
    ):
        return None
    try:
        after = now.grid.dataset
    except DamageError:  # it describes no grid any more
        return None
    if not _grew(before, after):
        return None
    if folder.is_being_edited:  # links come and go, which moves every file's ctime
        return "appending"
    if before.dims == after.dims and before.variables.keys() == after.variables.keys() and not now.unsettled:
        return None
    # An append may have begun since the manifest was read.
    if edited_metadata(now) and now.current() == now:
        return None
    return "appending" if now.unsettled else now.checksum


def _grew(before: StoredDataset, after: StoredDataset) -> bool:
    """Whether the old description still holds for the old cells. Times are checked when they are read."""

    def meanings(dataset: StoredDataset) -> dict[str, object]:
        return {
            name: (it.dims, it.dtype, list(map(it.attrs.get, _PACKING_ATTRS)))
            for name, it in dataset.variables.items()
            if name in before.variables and " since " not in str(it.attrs.get("units"))
            if len(it.dims) > 1
        }

    is_no_shorter = all(after.dims.get(dim, -1) >= length for dim, length in before.dims.items())
    return is_no_shorter and meanings(before) == meanings(after)
