"""`pack`: gather the files of a folder into shards."""

import shutil
from dataclasses import dataclass
from functools import cache
from typing import Literal

from gridtool.errors import GridtoolError
from gridtool.io.guard import staging_folder
from gridtool.io.paths import PathLike, local_path
from gridtool.io.places import size_on_disk, stamp
from gridtool.options import check_least
from gridtool.packs.checks import differences
from gridtool.packs.layout import Size, pack_manifest, parse_resize
from gridtool.packs.listing import FolderListing
from gridtool.packs.writing import write_pack
from gridtool.runtime.threads import Progress
from gridtool.sizes import format_size
from gridtool.store.receipt import is_result_of, write_receipt
from gridtool.store.staging import Staging, check_replaceable, check_separate, staging_for


@dataclass(frozen=True)
class Packed:
    path: str
    status: Literal["packed", "up to date"]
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

    @cache
    def is_current(dest_stamp: str) -> bool:
        if is_result_of(path, source.job, same_layout, same_values, thorough=overwrite):
            return True
        check_replaceable(path, overwrite)
        return False

    def is_settled() -> bool:
        return path.exists() and is_current(stamp(path))

    status: Literal["packed", "up to date"] = "up to date"
    # Looking before locking lets a finished pack pass in a read-only folder.
    if staging_folder(path.resolve()).exists() or not is_settled():
        with staging_for(path) as staging:
            if not is_settled():
                staging.begin(source.job)
                _check_disk(staging, sum(source.contents.lengths))
                write_pack(staging, source.contents, source.load, size, workers, progress)
                staging.publish()
                status = "packed"
    write_receipt(path, source.job)
    records, classes = len(source.contents.keys), len(source.contents.classes)
    return Packed(
        str(path), status, records, classes, size_on_disk(path), dict(sorted(source.skipped.items()))
    )


def _check_disk(staging: Staging, total_bytes: int) -> None:
    needed = total_bytes - sum(extent.length for extent in staging.extents)
    if needed > (free := shutil.disk_usage(staging.root).free):
        raise GridtoolError(
            f"{staging.dest} needs {format_size(needed)}, and {format_size(free)} is free; give another DEST"
        )
