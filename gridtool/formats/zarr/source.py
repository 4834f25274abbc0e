"""A Zarr store as a dataset."""

from pathlib import Path

from gridtool.formats.schema import stored_dataset
from gridtool.formats.zarr.array import Encoding, ZarrArray
from gridtool.model.arrays import Array, DType
from gridtool.model.boxes import Shape
from gridtool.model.dataset import Dataset
from gridtool.model.layout import Layout
from gridtool.storage.checksums import digest, is_inside
from gridtool.storage.files import Folder
from gridtool.storage.manifest import Manifest


def open_zarr(path: Path) -> Dataset:
    folder = Folder(path)
    manifest = Manifest.read(folder)
    if manifest is None or edited_metadata(manifest):
        from gridtool.formats.zarr.foreign import open_foreign  # zarr-python takes 150 ms to import

        return open_foreign(folder)

    def open_array(name: str, shape: Shape, dtype: DType, layout: Layout) -> Array:
        encoding = Encoding.of_ours(manifest.content["zarr_format"], dtype, layout)
        return ZarrArray(folder, name, shape, dtype, encoding, manifest=manifest)

    return stored_dataset(manifest, open_array)


def edited_metadata(manifest: Manifest) -> list[str]:
    """The metadata objects that have changed since gridtool wrote them, so the manifest may be outdated."""
    return [
        key
        for key, written in manifest.content.get("metadata", {}).items()
        if is_inside(key) and (text := manifest.folder.read(key)) is not None and digest(text) != written
    ]
