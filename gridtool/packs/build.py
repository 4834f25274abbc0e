"""`pack`: gather the files of a folder into shards."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, repeat
from typing import Literal

from xxhash import xxh3_64_intdigest as xxh3

from gridtool.errors import GridtoolError
from gridtool.io.paths import PathLike, local_path
from gridtool.io.places import size_on_disk
from gridtool.options import check_least
from gridtool.packs import layout
from gridtool.packs.checks import differences
from gridtool.packs.index import Place, write_index
from gridtool.packs.layout import Contents, Size, pack_manifest, parse_resize, runs, shard_name
from gridtool.packs.listing import FolderListing, Load, loaded
from gridtool.runtime.threads import Progress
from gridtool.sizes import format_size
from gridtool.store.checksums import ExtentWriter
from gridtool.store.content import PackContent
from gridtool.store.manifest import PACK_VERSION, write_manifest
from gridtool.store.publish import Job, publish
from gridtool.store.staging import Finished, Staging, check_separate

Status = Literal["packed", "up to date"]


@dataclass(frozen=True)
class Packed:
    path: str
    status: Status
    records: int
    classes: int
    stored_bytes: int
    skipped: dict[str, int]  # by cause


def pack(
    folder: PathLike,
    dest: PathLike,
    *,
    resize: str | Size | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Packed:
    """Pack the files under `folder`, labelled by their top subfolder. `progress` counts files.

    With `resize`, such as `"224x224"`, every file must be an image, and its decoded pixels are stored.
    """
    folder, path, size = local_path(folder), local_path(dest), parse_resize(resize)
    check_least(1, workers=workers)
    check_separate(path, [folder])
    source = FolderListing(folder, size)

    def same_layout() -> bool:
        manifest = pack_manifest(path)
        return manifest is not None and manifest.pack.resize == size

    def same_values() -> bool:
        return not any(differences(path, source, workers))

    def write(staging: Staging) -> None:
        needed = sum(source.contents.lengths) - staging.written_bytes
        if needed > (free := shutil.disk_usage(staging.root).free):
            raise GridtoolError(
                f"{staging.dest} needs {format_size(needed)}, and {format_size(free)} is free; "
                "give another DEST"
            )
        write_pack(staging, source.contents, source.load, size, workers, progress)

    is_written = publish(path, Job(source.job, write, same_layout, same_values), overwrite)
    status: Status = "packed" if is_written else "up to date"
    records, classes = len(source.contents.keys), len(source.contents.classes)
    skipped = dict(sorted(source.skipped.items()))
    return Packed(str(path), status, records, classes, size_on_disk(path), skipped)


def write_pack(
    staging: Staging,
    contents: Contents,
    load: Load,
    resize: Size | None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Shards that `staging` has kept from an interrupted run are not written again."""
    records = len(contents.keys)
    shards = list(runs(contents.lengths, range(records), layout.SHARD_BYTES, records))
    for shard, numbers in enumerate(shards):
        if (name := shard_name(shard)) in staging.done:
            continue
        sums: list[int] = []
        with ExtentWriter(staging.root, name) as file:
            for some in loaded(contents, numbers, load, workers):
                sums += map(xxh3, some)
                if data := b"".join(some):
                    file.write(data)
                if progress:
                    progress(numbers.start + len(sums), records)
        staging.record(name, Finished([file.extent], sums))

    def places() -> Iterator[Place]:
        for shard, numbers in enumerate(shards):
            offsets = accumulate(contents.lengths[numbers.start : numbers.stop], initial=0)
            yield from zip(repeat(shard), offsets, staging.done[shard_name(shard)].findings or ())

    extent, facts = write_index(staging.root, contents, places())
    content = PackContent(PACK_VERSION, records, sum(contents.lengths), len(shards), resize, facts)
    write_manifest(staging.root, layout.KIND, content, [*staging.extents, extent])
