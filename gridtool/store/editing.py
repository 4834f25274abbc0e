"""Commit what is staged to an existing store, which keeps every object that was not staged.

The store's own folder takes the change through a journal, so all else in and about it stays as it is.
Meanwhile a stand-in, made of hard links and wholly new, has its place. Only a file that is patched cannot be
old and new at once, so a store that has one is changed where it lies.
"""

import errno
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.access import Precedents
from gridtool.io.atomic import flush
from gridtool.io.files import Folder, check_unlinked
from gridtool.io.guard import change_places, remove, stand_in_for, throw_away
from gridtool.io.links import link_file, link_tree
from gridtool.runtime.threads import for_each
from gridtool.store.checksums import pack_extents
from gridtool.store.integrity import faults, parity_path
from gridtool.store.journal import Journal
from gridtool.store.manifest import MANIFEST, PENDING, SUMS, Appending, Manifest, write_document
from gridtool.store.staging import Staging, check_writable

# Something in the store may not be read, or its folder cannot be moved.
_IMMOVABLE = {errno.EACCES, errno.EPERM, errno.EXDEV, errno.EBUSY}


def commit(
    staging: Staging,
    old: Manifest,
    patched: Mapping[str, Iterable[range]] | None = None,
    keeps_cells: bool = False,
) -> None:
    """Of the files in `patched`, only the header and these bytes are staged.

    With `keeps_cells`, every old cell keeps its place and its value, so open grids may go on reading.
    """
    if staging.is_transaction:
        staging.publish()
        return
    dest, new = staging.dest, Manifest.read(Folder(staging.root))
    assert new
    if dest.stat().st_dev != staging.home.stat().st_dev:
        raise GridtoolError(f"{dest} is a mount point, and is left as it is; use a folder inside it")
    change = _change(staging.root, old, new, patched or {}, keeps_cells)
    keys = [*change.replaced, *change.extended, *change.removed]
    check_unlinked(dest, keys)
    check_writable(dest, {next(filter(Path.is_dir, (dest / key).parents)) for key in [*keys, MANIFEST]})
    _check_protected(dest, old, change)
    for key in change.extended:
        os.truncate(staging.root / key, new.objects[key][-1].stop)
    if revision := old.revision + change.revises:
        write_document(staging.root, new.document(revision))
    staging.flush()
    staging.lock.check()
    staging.holds_earlier_work = True
    if change.extended or not _behind_stand_in(staging, old, change):
        _in_place(staging, old, change)


def finish(staging: Staging) -> bool:
    """Carry out the change that the store's manifest announces, if what it needs is still there."""
    dest, old = staging.dest, Manifest.read(Folder(staging.dest))
    change = old.appending if old else None
    if change:
        journal = Journal(dest / PENDING if change.revises else staging.root, dest, staging.lock)
        if not journal.can_resume(change):
            return False
        journal.carry_out(change)
    if old:
        throw_away(dest / PENDING, staging.home)
    return bool(change)


def _change(
    root: Path, old: Manifest, new: Manifest, patched: Mapping[str, Iterable[range]], keeps_cells: bool
) -> Appending:
    unsettled = old.unsettled
    differing = (key for key, own in new.objects.items() if key in unsettled or own != old.objects.get(key))
    changed = [key for key in differing if (root / key).is_file()]
    # A raw file's header is staged even if none of its values is.
    headers_alone = (key for key in changed if (root / key).stat().st_size < new.objects[key][-1].stop)
    patched = {**dict.fromkeys(headers_alone, ()), **patched}
    last = {key: place for place, key in enumerate(new.metadata)}
    replaced = [key for key in changed if key not in patched]
    extended, spans = {}, {}
    for key in filter(patched.__contains__, changed):
        header_bytes, size = new.objects[key][0].stop, new.objects[key][-1].stop
        clipped = ((max(it.start, header_bytes), min(it.stop, size)) for it in patched[key])
        spans[key] = sorted((start, stop) for start, stop in clipped if start < stop)
        extended[key] = header_bytes, spans[key][0][0] if spans[key] else size
    before, after = (
        {name: (it.dtype, it.attrs.get("units")) for name, it in own.grid.dataset.variables.items()}
        for own in (old, new)
    )
    return Appending(
        removed=[key for key in dict.fromkeys([*old.objects, *sorted(unsettled)]) if key not in new.objects],
        replaced=sorted(replaced, key=lambda key: last.get(key, -1)),
        extended=extended,
        redefined=[name for name, form in before.items() if form != after.get(name)],
        sums=new.sums,
        extents=pack_extents(it for key in replaced for it in new.objects[key]).hex(),
        patched=spans,
        revises=not keeps_cells,
    )


def _check_protected(dest: Path, old: Manifest, change: Appending) -> None:
    """The old parity cannot repair the new store, and no new parity can be made of damage."""
    if (parity := parity_path(dest)).exists():
        going = {*change.replaced, *change.removed, *old.unsettled}
        if fault := next((it for it in faults(old) if it.key not in going), None):
            raise DamageError(
                f"{dest} is left as it is: {fault.key} is {fault.kind}; "
                f"run gridtool verify --repair first, or remove {parity.name}"
            )


def _in_place(staging: Staging, old: Manifest, change: Appending) -> None:
    dest, root = staging.dest, staging.root
    if change.revises:
        # Once old values are overwritten there is no way back, so what finishes the job goes with the store.
        Precedents(dest).give_to_tree(root)
        throw_away(dest / PENDING, staging.home)
        root = root.rename(dest / PENDING)
        flush(dest)
    journal = Journal(root, dest, staging.lock)
    journal.announce(old, change)
    journal.carry_out(change)
    throw_away(dest / PENDING, staging.home)


def _behind_stand_in(staging: Staging, old: Manifest, change: Appending) -> bool:
    """False, with nothing changed, where the store can have no stand-in."""
    dest, aside = staging.dest, stand_in_for(staging.dest)
    throw_away(aside, staging.home)
    try:
        try:
            _make_stand_in(staging, aside, change)
            staging.lock.check()
            change_places(aside, dest)
        except OSError as error:
            if error.errno in _IMMOVABLE:
                return False
            raise
        # The change is made. If the disk fills up now, the stand-in stays for good.
        with suppress(OSError):
            journal = Journal(staging.root, aside, staging.lock)
            journal.announce(old, change)
            journal.carry_out(change)
            staging.lock.check()
            change_places(aside, dest)
        return True
    finally:
        if staging.lock.is_held:
            remove(aside)


def _make_stand_in(staging: Staging, twin: Path, change: Appending) -> None:
    dest, arriving = staging.dest, [*change.replaced, SUMS, MANIFEST]
    # A key may lead through a link to another folder of the store.
    places = {
        key: (dest / key).parent.resolve().relative_to(dest) / Path(key).name
        for key in [*arriving, *change.removed]
    }
    folders = link_tree(dest, twin, without=set(map(str, places.values())))
    precedents, neighbours = Precedents(dest), Precedents(twin)
    for key in arriving:
        precedents.file(key).give_to(staging.root / key)
        neighbours.make_folders(places[key].parent, staging.root)
        link_file(staging.root / key, twin / places[key])
    added = {str(twin / folder) for key in arriving for folder in places[key].parents}
    for_each(flush, list(map(Path, {*folders, *added})), 4)
