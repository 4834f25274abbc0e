"""Write what an Icechunk session takes: Zarr 3, without consolidated metadata."""

from gridtool.formats.zarr.sink import ZarrSink
from gridtool.store.typed import Json


class IcechunkSink(ZarrSink):
    kind = "icechunk"
    part_copies = 3  # the mapped file, and up to two on the way through Icechunk

    def documents(self) -> dict[str, Json]:
        """A snapshot has all metadata in one object, and no other tool would keep a copy up to date."""
        return {
            key: {name: it for name, it in document.items() if name != "consolidated_metadata"}
            for key, document in super().documents().items()
        }
