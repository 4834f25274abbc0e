"""The one way in which a dataset comes to be at its destination: check, lock, stage, resume and publish.

A store holds no clock, so that the same input gives the same bytes, and cannot tell by itself whether its
sources have changed. A receipt in the user's cache folder says that neither side has been touched since they
last matched. Without one, as after a fresh checkout, the values are compared.
"""

import os
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from pathlib import Path

from msgspec import Struct

from gridtool.cache.folder import RECEIPTS
from gridtool.errors import DamageError, GridtoolError, OccupiedError
from gridtool.io.files import walk
from gridtool.io.guard import staging_folder
from gridtool.io.hashing import digest
from gridtool.io.lock import Lock
from gridtool.io.places import container_of, open_tree, place_of, stamp
from gridtool.io.source import Address, Location
from gridtool.store.file_names import FileNames
from gridtool.store.integrity import faults
from gridtool.store.manifest import MANIFEST, PENDING, SUMS, Manifest
from gridtool.store.staging import Staging, check_writable, staging_for
from gridtool.store.upload import BucketStaging, is_unfinished, local_place


class Job(Struct, frozen=True):
    """How to write a dataset, and how to tell that the destination holds it already."""

    id: str  # equal for two runs that would write the same bytes
    write: Callable[[Staging], None]  # the whole dataset, less the tasks that the staging has done
    same_layout: Callable[[], bool]
    same_values: Callable[[], bool]
    # Whether the layout is the same but for metadata that an earlier version worded less well.
    older_layout: Callable[[], bool] = lambda: False
    product: str = "."  # what to publish: all that was staged, or one file of it
    names: Collection[str] = ()  # those of the user's that will name files
    file_names: FileNames | None = None  # needed for a bucket


def publish(dest: Location, job: Job, overwrite: bool = False, dry_run: bool = False) -> bool:
    """Make `dest` the result of `job`. Returns whether that took writing or, with `dry_run`, would."""
    place, receipt = local_place(dest), RECEIPTS.entry_for(container_of(dest).resolve())

    def has_receipt() -> bool:
        with suppress(OSError):
            return receipt.read_text() == job.id + _stamp(dest)
        return False

    @cache
    def is_current(dest_stamp: str) -> bool:
        return _is_current(dest, job, has_receipt(), overwrite)

    def is_settled() -> bool:
        return not is_unfinished(dest) and dest.exists() and is_current(_stamp(dest))

    # Looking before locking lets a finished job pass in a read-only folder.
    writes = (not dry_run and staging_folder(place.resolve()).exists()) or not is_settled()
    if dry_run:
        return writes
    if writes:
        with staging_at(dest, job.file_names) as staging:
            if writes := not is_settled():
                staging.begin(job.id, job.names)
                job.write(staging)
                staging.publish(job.product)
                dest = staging.published or dest
    with suppress(OSError):  # it only saves time
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.write_text(job.id + _stamp(dest))
    return writes


def staging_at(dest: Location, names: FileNames | None = None) -> AbstractContextManager[Staging]:
    """The kind of staging that the place of `dest` takes."""
    make: Callable[[Path, Lock], Staging] = Staging
    if place_of(dest).can_commit:
        from gridtool.store.committing import SessionStaging

        make = partial(SessionStaging, dest)
    elif isinstance(dest, Address):
        make = partial(BucketStaging, dest, names)
    return staging_for(local_place(dest), make, name=dest)


def _stamp(dest: Location) -> str:
    """A bucket's stamp covers only its first objects, but a rerun must notice any that has gone."""
    sizes = open_tree(dest).sizes() if isinstance(dest, Address) and not place_of(dest).can_commit else None
    return stamp(dest) + (digest(ascii(sizes).encode()) if sizes else "")


def _is_current(dest: Location, job: Job, has_receipt: bool, overwrite: bool) -> bool:
    """Whether `dest` can stay as it is. Raises if it cannot, and may not be replaced either."""

    def matches(same_layout: Callable[[], bool]) -> bool:
        with suppress(DamageError):
            if same_layout():
                manifest = Manifest.at(dest)
                return not (manifest and any(faults(manifest))) and (has_receipt or job.same_values())
        return False

    # With `overwrite`, damage that left the files' times alone counts too.
    if (has_receipt and not overwrite) or matches(job.same_layout):
        return True
    # An earlier version's result of this very job is replaced, for better metadata.
    is_outdated = not overwrite and matches(job.older_layout)
    if isinstance(dest, Path):
        _check_replaceable(dest, overwrite or is_outdated, as_file=job.product != ".")
        return False
    if place_of(dest).can_commit:  # whose history keeps what is replaced
        if overwrite or is_outdated:
            return False
        cause = "holds something else" if Manifest.at(dest) else "was last written by another tool"
        raise OccupiedError(f"{dest} {cause}; pass --overwrite to commit a new version")
    if not is_outdated:
        raise OccupiedError(f"{dest} holds something else; give another DEST, or remove it")
    return True


def _check_replaceable(dest: Path, overwrite: bool, as_file: bool) -> None:
    """Refuse to replace anything but a folder that holds only what gridtool wrote, with permission."""
    if not dest.is_dir():
        raise GridtoolError(
            f"{dest} exists, and gridtool never replaces a file; give another DEST or remove it"
        )
    if as_file:
        raise GridtoolError(f"{dest} is a folder, and only a store can replace one; give another DEST")
    if not (dest / MANIFEST).exists():
        raise GridtoolError(f"{dest} exists and gridtool did not write it; give another DEST or remove it")
    try:
        manifest = Manifest.at(dest)
        assert manifest
        ours = {MANIFEST, f".{MANIFEST}.partial", SUMS, *manifest.objects, *manifest.unsettled}
    except DamageError as error:
        raise GridtoolError(f"{error}, so what gridtool wrote there is unknown; remove the folder") from None
    if not overwrite:
        if manifest.unsettled:
            raise GridtoolError(f"an edit of {dest} was interrupted; run it again, or pass --overwrite")
        if fault := next(faults(manifest), None):
            raise DamageError(
                f"{dest} is damaged: {fault.key} is {fault.kind}; pass --overwrite to replace it"
            )
        raise OccupiedError(f"{dest} exists and holds something else; pass --overwrite to replace it")
    # One's own read-only folders can be removed, and their successors will be read-only again.
    inner = (Path(it) for it, _, _ in os.walk(dest) if os.stat(it).st_uid != os.geteuid())
    check_writable(dest, [dest, *inner])
    for file in walk(dest):
        key = file.relative_to(dest)
        if str(key) not in ours and key.parts[0] != PENDING and file.name != ".DS_Store":
            raise GridtoolError(
                f"{dest} holds {file}, which gridtool did not write; move it or give another DEST"
            )
