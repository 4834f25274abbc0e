"""`pack`: gather the files of a folder, or of archives, into shards."""

import glob
import os
import shutil
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from gridtool.cache.folder import scratch_place
from gridtool.conversion.pack_receipt import PackReceipt
from gridtool.errors import GridtoolError
from gridtool.io.paths import PathLike, Paths, expand, listed, local_path
from gridtool.io.places import size_on_disk, stamp
from gridtool.options import check_least
from gridtool.packs.build import write_pack
from gridtool.packs.checks import differences
from gridtool.packs.classes import refuse_splits
from gridtool.packs.heat import forget_heat
from gridtool.packs.index import PackIndex
from gridtool.packs.layout import Size, pack_manifest, parse_resize
from gridtool.packs.listing import OUTSIDE_LINKS, Listing
from gridtool.packs.regrouping import Regrouping
from gridtool.packs.sources import list_sources
from gridtool.packs.stems import GroupBy
from gridtool.parity.renewing import renew_parity
from gridtool.runtime.threads import Progress
from gridtool.sizes import format_size
from gridtool.store.content import PackChoices
from gridtool.store.publish import Job, publish
from gridtool.store.staging import Staging, check_separate

Status = Literal["packed", "regrouped", "up to date"]


@dataclass(frozen=True)
class Packed:
    path: str
    status: Status
    records: int
    classes: int
    stored_bytes: int
    skipped: dict[str, int]  # by cause
    notes: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    bad: dict[str, str] = field(default_factory=dict)  # why each file left out does not decode, by key
    parts: tuple[str, ...] = ()  # the keys of a sample's `data`, with `group`


def pack(
    folder: Paths,
    dest: PathLike | None = None,
    *,
    resize: int | str | Size | None = None,
    group: bool = False,
    group_by: GroupBy | None = None,
    classes_from: PathLike | None = None,
    follow_links: bool = False,
    skip_bad: bool = False,
    regroup: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Packed:
    """Pack the files under `folder`, labelled by their top subfolder. `progress` counts files.

    `folder` may instead be tars and zips, as a path, a glob or a list.
    With `group`, files that share a stem make one sample; `group_by` says what names its parts.
    With `resize`, such as `"224x224"`, every file must be an image, and its decoded pixels are stored.
    `classes_from` is the pack or folder of another split, whose classes and numbers this one takes.
    With `regroup`, `folder` is a pack, which is written again with its most read records together.
    """
    check_least(1, workers=workers)
    if group_by not in (None, "suffix", "folder"):
        raise GridtoolError(f"group_by={group_by!r} is unknown; choose from 'suffix' and 'folder'")
    given, group = listed(folder), group or bool(group_by)
    sources = [
        path for it in given for path in (expand(it) if glob.has_magic(os.fspath(it)) else [local_path(it)])
    ]
    if regroup:
        if sources[1:] or group or dest or resize or classes_from or follow_links or skip_bad:
            raise GridtoolError(
                "--regroup takes only the pack, and changes nothing but where its records lie"
            )
        return _regroup(sources[0], workers, progress)
    if dest is None:
        raise GridtoolError(f"give a DEST after {given[-1]}, or pass --regroup")
    path, size = local_path(dest), parse_resize(resize)
    check_separate(path, sources)
    choices = PackChoices(follow_links, skip_bad, classes_from is not None, group, group_by)
    listing = cache(partial(list_sources, sources, size, choices, path.parent, workers))
    if all(it.is_file() for it in sources):
        state: object = stamp(*sources), list(map(os.path.abspath, sources))
    else:
        check_separate(path, sorted(listing().linked))
        state = listing().job, listing().skipped
    classes = None if classes_from is None else _classes_of(local_path(classes_from), choices, path.parent)
    receipt = PackReceipt(path, sources, state, size, choices, classes)
    if not overwrite and (last := receipt.read(Packed)):
        done = replace(last, status="up to date")
    else:
        if classes is None:
            refuse_splits(listing().contents.classes, sources[0])
        else:
            listing().use_classes(classes)
        done = _pack(listing(), path, size, choices, overwrite, workers, progress)
        receipt.write(done)
    return replace(done, notes=(*done.notes, *renew_parity(path, workers, None)))


def _pack(
    source: Listing[Any],
    path: Path,
    size: Size | None,
    choices: PackChoices,
    overwrite: bool,
    workers: int | None,
    progress: Progress | None,
) -> Packed:
    if choices.skip_bad:
        source.drop_bad(workers, scratch_place(path.parent))

    def same_layout() -> bool:
        manifest = pack_manifest(path)
        return manifest is not None and (manifest.pack.resize, manifest.pack.choices) == (size, choices)

    def same_values() -> bool:
        return not any(differences(path, source, workers))

    def write(staging: Staging) -> None:
        _check_room(staging, sum(source.contents.lengths), "give another DEST")
        write_pack(staging, source.contents, source.load, size, workers, progress, choices)

    is_written = publish(path, Job(source.job, write, same_layout, same_values), overwrite)
    if is_written:
        forget_heat(path)
    status: Status = "packed" if is_written else "up to date"
    records, classes = len(source.contents.keys), tuple(source.contents.classes)
    skipped = dict(sorted(source.skipped.items()))
    notes = tuple(source.remarks())
    parts = tuple(it.name for it in source.contents.parts)
    if OUTSIDE_LINKS in skipped:
        notes += ("--follow-links packs what outside links lead to",)
    return Packed(
        str(path),
        status,
        records,
        len(classes),
        size_on_disk(path),
        skipped,
        notes,
        classes,
        source.bad,
        parts,
    )


def _classes_of(path: Path, choices: PackChoices, scratch: Path) -> list[str]:
    if manifest := pack_manifest(path):
        return PackIndex(manifest).classes()
    if not path.exists():
        raise GridtoolError(f"--classes-from {path}: it is neither a pack nor a folder")
    return list_sources([path], None, choices, scratch, None).contents.classes


def _regroup(path: Path, workers: int | None, progress: Progress | None) -> Packed:
    if not (manifest := pack_manifest(path)):
        raise GridtoolError(f"{path} {'is not a pack' if path.exists() else 'does not exist'}")
    plan, classes = Regrouping(path, manifest), tuple(PackIndex(manifest).classes())

    def write(staging: Staging) -> None:
        _check_room(staging, manifest.pack.bytes, "regrouping makes a copy first")
        plan.write(staging, progress)

    is_written = publish(path, Job(plan.job, write, plan.is_done, lambda: True), overwrite=True)
    status: Status = "regrouped" if is_written else "up to date"
    records, notes = manifest.pack.records, renew_parity(path, workers, None)
    return Packed(str(path), status, records, len(classes), size_on_disk(path), {}, notes, classes)


def _check_room(staging: Staging, nbytes: int, advice: str) -> None:
    needed = nbytes - staging.written_bytes
    if needed > (free := shutil.disk_usage(staging.root).free):
        raise GridtoolError(
            f"{staging.dest} needs {format_size(needed)}, and {format_size(free)} is free; {advice}"
        )
