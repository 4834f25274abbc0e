"""Check the stored bytes that an append rewrites, which would otherwise get fresh checksums."""

import re
from collections.abc import Collection, Iterator, Sequence

from gridtool.errors import DamageError
from gridtool.formats.raw import HEADER_BYTES
from gridtool.formats.registry import is_flat
from gridtool.formats.schema import stored_layouts
from gridtool.formats.sink import variable_of
from gridtool.formats.zarr.array import Encoding
from gridtool.model.dataset import Dataset
from gridtool.runtime.threads import thread_map
from gridtool.store.checksums import Extent, unpack_extents
from gridtool.store.manifest import Manifest


def check_rewritten(manifest: Manifest, old: Dataset, dim: str, rewritten: Collection[str]) -> None:
    """`rewritten` are the variables that are written anew. Of those that grow, it is the last part."""

    def is_sound(job: tuple[str, Sequence[Extent]]) -> bool:
        key, extents = job
        return _is_intact(manifest, key, extents) or _is_replaced(manifest, key)

    jobs = list(_rewritten_extents(manifest, old, dim, rewritten))
    for (key, _), sound in zip(jobs, thread_map(is_sound, jobs), strict=True):
        if not sound:
            raise DamageError(
                f"--append: {old.name}/{key} is damaged, and would be rewritten; "
                f"run gridtool verify {old.name} --repair first, or convert anew"
            )


def _rewritten_extents(
    manifest: Manifest, old: Dataset, dim: str, rewritten: Collection[str]
) -> Iterator[tuple[str, Sequence[Extent]]]:
    layouts, held = stored_layouts(manifest), old.dims[dim]
    for key, extents in manifest.objects.items():
        name = variable_of(key, old.variables)
        if name is None or key in manifest.metadata:
            continue
        variable, layout = old.variables[name], layouts[name]
        if manifest.appending and key in manifest.appending.extended:
            extents = extents[1:]  # the header may be the longer file's already
        if name in rewritten:
            yield key, extents
        elif dim in variable.dims:
            axis = variable.dims.index(dim)
            first = held - held % layout.part[axis]
            if is_flat(manifest.kind):
                start = HEADER_BYTES + variable.nbytes // max(held, 1) * first
                yield key, [it for it in extents if it.stop > start or not it.offset]
            else:
                encoding = Encoding.of_ours(manifest.grid.zarr_format or 3, variable.dtype, layout)
                number = int(re.findall(r"\d+", key.removeprefix(name))[axis])
                if number * (encoding.shard or encoding.chunks)[axis] >= first:
                    yield key, extents


def _is_intact(manifest: Manifest, key: str, extents: Sequence[Extent]) -> bool:
    file = manifest.folder.open(key)
    return file is not None and not any(any(it.damaged_blocks(file)) for it in extents)


def _is_replaced(manifest: Manifest, key: str) -> bool:
    """Whether an object is what an interrupted append put in its place."""
    appending = manifest.appending
    if not appending or key not in manifest.unsettled or key in appending.extended:
        return False
    if appending.extents is not None and key in appending.replaced:
        extents = unpack_extents(bytes.fromhex(appending.extents))
        return _is_intact(manifest, key, [it for it in extents if it.key == key])
    # With no checksums of the new object, only a raw file's old header shows that it is still the old one.
    return not is_flat(manifest.kind) or not _is_intact(manifest, key, manifest.objects[key][:1])
