"""`pack`: gather the files of a folder into shards."""

import shutil
from dataclasses import dataclass
from typing import Literal

from gridtool.errors import GridtoolError
from gridtool.io.paths import PathLike, local_path
from gridtool.io.places import size_on_disk
from gridtool.options import check_least
from gridtool.packs.build import write_pack
from gridtool.packs.checks import differences
from gridtool.packs.layout import Size, pack_manifest, parse_resize
from gridtool.packs.listing import FolderListing
from gridtool.parity.renewing import renew_parity
from gridtool.runtime.threads import Progress
from gridtool.sizes import format_size
from gridtool.store.publish import Job, publish
from gridtool.store.staging import Staging, check_separate

Status = Literal["packed", "up to date"]


@dataclass(frozen=True)
class Packed:
    path: str
    status: Status
    records: int
    classes: int
    stored_bytes: int
    skipped: dict[str, int]  # by cause
    notes: tuple[str, ...] = ()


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
    notes = renew_parity(path, workers, None)
    return Packed(str(path), status, records, classes, size_on_disk(path), skipped, notes)
