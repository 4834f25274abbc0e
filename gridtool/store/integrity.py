"""Check a folder's objects against its manifest."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gridtool.runtime.threads import Progress, thread_map
from gridtool.store.checksums import Extent
from gridtool.store.manifest import Manifest


@dataclass(frozen=True)
class Fault:
    key: str
    kind: Literal["missing", "cut short", "too long", "corrupt"]
    span: range  # of bytes


def parity_path(dataset: Path) -> Path:
    dataset = dataset.resolve()
    return dataset.with_name(f"{dataset.name}.parity")


def faults(
    manifest: Manifest, workers: int | None = None, progress: Progress | None = None
) -> Iterator[Fault]:
    """Read every object, and yield what is wrong with it."""
    objects = manifest.objects
    workers = workers or manifest.folder.place.workers

    def check(extent: Extent) -> list[Fault]:
        key, file = extent.key, manifest.folder.open(extent.key)
        size, is_last = objects[key][-1].stop, extent is objects[key][-1]
        if file is None:
            return [Fault(key, "missing", range(size))] if is_last else []
        blocks = extent.damaged_blocks(file)
        found = [Fault(key, "corrupt", block) for block in blocks if block.stop <= file.size]
        if is_last and file.size != size:
            span = range(*sorted((file.size, size)))
            found.append(Fault(key, "cut short" if file.size < size else "too long", span))
        return found

    extents = [extent for own in objects.values() for extent in own]
    done, total = 0, sum(extent.length for extent in extents)
    for extent, found in zip(extents, thread_map(check, extents, workers), strict=True):
        done += extent.length
        if progress:
            progress(done, total)
        yield from found
