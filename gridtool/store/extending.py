"""Move the result of an append from staging into a store, whose old cells stay readable throughout.

The manifest first lists the objects that are about to change, and still describes the old dataset. Then data
arrives, then metadata, then the new manifest. Every step can be repeated, so a rerun finishes the job.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from gridtool.io.access import Access, Precedents
from gridtool.io.atomic import flush
from gridtool.io.files import Folder, check_unlinked
from gridtool.store.checksums import pack_extents
from gridtool.store.manifest import MANIFEST, SUMS, Appending, Manifest, write_document
from gridtool.store.staging import Staging, check_writable

_ANNOUNCEMENT = ".announcement"


def extend(
    staging: Staging,
    old: Manifest,
    in_place: Mapping[str, int],
    metadata: Sequence[str],
    redefined: list[str],
) -> None:
    """The staged objects in `in_place` hold only a new header, and a tail that starts at the given offset."""
    new = Manifest.read(Folder(staging.root))
    assert new
    unsettled = old.unsettled
    staged = (key for key in new.objects if (staging.root / key).is_file())
    changed = [key for key in staged if key in unsettled or new.objects[key] != old.objects.get(key)]
    last = {key: place for place, key in enumerate(metadata)}
    replaced = [key for key in changed if key not in in_place]
    appending = Appending(
        removed=[key for key in dict.fromkeys([*old.objects, *sorted(unsettled)]) if key not in new.objects],
        replaced=sorted(replaced, key=lambda key: last.get(key, -1)),
        extended={key: (new.objects[key][0].stop, in_place[key]) for key in changed if key in in_place},
        redefined=redefined,
        sums=new.sums,
        extents=pack_extents(it for key in replaced for it in new.objects[key]).hex(),
    )
    check_unlinked(staging.dest, [*changed, *appending.removed])
    touched = (staging.dest / key for key in [*changed, *appending.removed, MANIFEST])
    check_writable(staging.dest, {next(filter(Path.is_dir, path.parents)) for path in touched})
    staging.flush()
    staging.lock.check()
    staging.holds_earlier_work = True
    (announcement := staging.root / _ANNOUNCEMENT).mkdir(exist_ok=True)
    write_document(announcement, old.announcing(appending))
    _move_in(staging, announcement / MANIFEST, MANIFEST, Precedents(staging.dest))
    flush(staging.dest)
    finish_extending(staging, is_resumed=False)


def finish_extending(staging: Staging, is_resumed: bool = True) -> bool:
    """Carry out the append that the store's manifest announces, if what it needs is staged."""
    dest, root = staging.dest, staging.root
    old = Manifest.read(Folder(dest))
    new = Manifest.read(Folder(root)) if os.path.exists(root / MANIFEST) else None
    if not (old and old.unsettled and (appending := old.appending) and new and new.sums == appending.sums):
        return False
    if is_resumed and not _is_intact(new, appending):
        return False
    check_unlinked(dest, old.unsettled)
    precedents = Precedents(dest)
    staging.lock.check()
    for key in appending.removed:
        if (dest / key).is_file():
            (dest / key).unlink()
    for key, (header_bytes, tail_offset) in appending.extended.items():
        staging.lock.check()
        _graft(root / key, dest / key, header_bytes, tail_offset)
    for key in [*appending.replaced, SUMS]:
        if (root / key).exists():
            _move_in(staging, root / key, key, precedents)
    for folder in {folder for key in appending.replaced for folder in Path(key).parents}:
        flush(dest / folder)
    _move_in(staging, root / MANIFEST, MANIFEST, precedents)
    flush(dest)
    return True


def _is_intact(new: Manifest, appending: Appending) -> bool:
    """Whether what is still staged is as it was written. The checksums move last but for the manifest."""
    with closing(new.folder) as folder:
        for key in [*appending.extended, *appending.replaced] if folder.open(SUMS) else ():
            header_bytes, tail_offset = appending.extended.get(key, (0, 0))
            staged = [it for it in new.objects[key] if it.offset < header_bytes or it.stop > tail_offset]
            if (file := folder.open(key)) and any(any(it.damaged_blocks(file)) for it in staged):
                return False
    return True


def _move_in(staging: Staging, staged: Path, key: str, precedents: Precedents) -> None:
    precedents.file(key).give_to(staged)
    staging.lock.check()
    precedents.make_folders(Path(key).parent, staging.root)
    staged.replace(staging.dest / key)


def _graft(staged: Path, stored: Path, header_bytes: int, tail_offset: int) -> None:
    # A hard-linked snapshot of the store must not grow with it, and another user's file can only be replaced.
    if stored.stat().st_nlink > 1 or not os.access(stored, os.W_OK):
        access, copy = Access.of(stored), staged.with_suffix(".copy")
        copy.unlink(missing_ok=True)
        _write_ends(staged, shutil.copyfile(stored, copy), header_bytes, tail_offset)
        access.give_to(copy)
        copy.replace(stored)
    else:
        _write_ends(staged, stored, header_bytes, tail_offset)


def _write_ends(staged: Path, stored: Path, header_bytes: int, tail_offset: int) -> None:
    with staged.open("rb") as source, stored.open("r+b") as target:
        target.seek(source.seek(tail_offset))
        shutil.copyfileobj(source, target, 1 << 22)
        target.truncate()
        os.fsync(target.fileno())
        os.pwrite(target.fileno(), os.pread(source.fileno(), header_bytes, 0), 0)
        os.fsync(target.fileno())
