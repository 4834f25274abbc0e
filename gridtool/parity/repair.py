"""Rebuild damaged bytes from parity. Nothing is written until everything has been rebuilt and checked."""

import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import groupby, product
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from gridtool.errors import DamageError
from gridtool.io.access import Access, Precedents
from gridtool.io.atomic import flush, replacing
from gridtool.io.files import Folder, check_unlinked
from gridtool.io.lock import Lock
from gridtool.parity.codes import Coder
from gridtool.parity.file import StoredParity, parity_path, write_at
from gridtool.parity.history import check_is_damage
from gridtool.parity.keeping import joined, keep
from gridtool.parity.protect import protect, without_writers
from gridtool.parity.stripes import Segment, Stripes
from gridtool.parity.verify import Findings
from gridtool.runtime.threads import Progress
from gridtool.store.checksums import BLOCK_BYTES
from gridtool.store.integrity import Fault, faults
from gridtool.store.problems import Problem

_RUNS_NAMED = 5


def repair(dataset: Path, workers: int | None, progress: Progress | None) -> Findings:
    """Repair the dataset and then its parity, or say why not."""
    try:
        if not (path := parity_path(dataset)).exists():
            raise DamageError(f"{path} is missing; gridtool protect makes parity")
        with without_writers(dataset) as lock:
            parity = StoredParity(dataset)
            outcome = _repair_data(parity, list(faults(parity.manifest, workers, progress)), lock)
    except DamageError as error:
        return Findings([Problem(f"nothing was changed: {error}")])
    if not outcome.problems and not parity.is_sound(workers):
        protect(dataset, workers=workers, progress=progress)
        outcome.repaired.append(f"../{path.name}")
    return outcome


def _repair_data(parity: StoredParity, found: list[Fault], lock: Lock | None) -> Findings:
    check_is_damage(parity, found)
    with closing(Folder(parity.dataset)) as folder:
        copies = [key for key, data in parity.copies.items() if folder.read(key) != data]
    found = [fault for fault in found if fault.key not in parity.copies]
    found += [_before_cut(parity.stripes, fault) for fault in found if fault.kind == "cut short"]
    damaged = list(dict.fromkeys(fault.key for fault in found))
    check_unlinked(parity.dataset, damaged + copies)
    outcome = Findings()
    with TemporaryFile(dir=parity.path.parent) as spool:
        patches, lost = _rebuild(parity, found, spool, outcome)
        if lost:
            summary = Problem("nothing was changed: the damage is more than the parity can rebuild")
            return Findings([*_losses(lost, found), summary])
        sizes = parity.stripes.sizes
        changes = {key: _overwritten(sizes.get(key, 0), patches.get(key, [])) for key in damaged + copies}
        if kept_in := keep(parity.dataset.resolve(), changes):
            outcome.notes.append(f"in case it was an edit, what was overwritten is kept in {kept_in}")
        precedents = Precedents(parity.dataset)
        for key in damaged + copies:
            if lock:
                lock.check()
            precedents.make_folders(Path(key).parent, parity.dataset)
            path, access = parity.dataset / key, precedents.file(key)
            if key in parity.copies:
                with replacing(path, access, lock) as file:
                    file.write(parity.copies[key])
            else:
                with _for_patching(path, access, lock) as file:
                    # Only damaged cells are written, so a repair that is interrupted can be run again.
                    for piece, at in patches.get(key, ()):
                        spool.seek(at)
                        write_at(file.fileno(), spool.read(piece.length), piece.offset)
                    file.truncate(sizes[key])
                    os.fsync(file.fileno())
    outcome.repaired = damaged + copies
    for parent in {parent for key in outcome.repaired for parent in Path(key).parents}:
        flush(parity.dataset / parent)
    if outcome.repaired:
        with suppress(PermissionError):
            os.utime(parity.dataset)  # caches know a store by its folder's time
    return outcome


def _before_cut(stripes: Stripes, cut: Fault) -> Fault:
    """What is left of the block that was cut has no checksum, so its whole cells are suspects too."""
    end = cut.span.start
    cell = stripes.cells_of(cut.key, cut.span)[0]
    stop = next(piece.offset for piece in stripes.pieces(cell) if piece.key == cut.key)
    return Fault(cut.key, "corrupt", range(min(stop, max(0, end - BLOCK_BYTES)), stop))


def _overwritten(size: int, patches: list[tuple[Segment, int]]) -> list[range]:
    """The patched bytes, and any past the right size."""
    return [*(range(it.offset, it.offset + it.length) for it, _ in patches), range(size, sys.maxsize)]


def _rebuild(
    parity: StoredParity, found: Collection[Fault], spool: IO[bytes], outcome: Findings
) -> tuple[dict[str, list[tuple[Segment, int]]], list[Segment]]:
    """Each file's pieces to write, with their places in `spool`, and the pieces that are lost."""
    stripes = parity.stripes
    suspects = {cell for fault in found for cell in stripes.cells_of(fault.key, fault.span)}
    patches: dict[str, list[tuple[Segment, int]]] = {}
    lost: list[Segment] = []
    coder = Coder(parity.code, stripes.cell_bytes) if suspects else None
    in_order = sorted((cell % stripes.count, cell // stripes.count) for cell in suspects)
    for stripe, own in groupby(in_order, lambda place: place[0]):
        assert coder
        # A suspect that is sound needs no writing: a file that is short of it grows by zeros, as it was read.
        bad = [number for _, number in own if parity.sound_cell(stripe, number) is None]
        for number, cell in _rebuild_stripe(parity, coder, stripe, bad, outcome):
            pieces = list(stripes.pieces(stripes.cells_in(stripe)[number]))
            if cell is None:
                lost += pieces
                continue
            at = spool.tell()
            spool.write(cell)
            for piece in pieces:
                patches.setdefault(piece.key, []).append((piece, at))
                at += piece.length
    return patches, lost


def _rebuild_stripe(
    parity: StoredParity, coder: Coder, stripe: int, bad: list[int], outcome: Findings
) -> Iterator[tuple[int, bytes | None]]:
    sound: dict[int, bytes] = {}
    seen = set(bad)

    def rebuilt_from(helpers: Collection[int], lost: int) -> bytes | None:
        for number in set(helpers) - seen:
            seen.add(number)
            outcome.read_bytes += parity.stripes.cell_bytes
            if cell := parity.sound_cell(stripe, number):
                sound[number] = cell
        given = {number: sound[number] for number in helpers if number in sound}
        cell = coder.rebuild(given, lost) if len(given) >= len(parity.code.helpers(lost)) else None
        return cell if cell and parity.matches(stripe, lost, cell) else None

    for lost in bad:
        fewest, everyone = parity.code.helpers(lost), range(parity.code.width)
        yield lost, rebuilt_from(fewest, lost) or rebuilt_from(everyone, lost)


@contextmanager
def _for_patching(path: Path, access: Access, lock: Lock | None) -> Iterator[IO[bytes]]:
    """The file itself or, if it is read-only or shared with a hard-linked snapshot, its successor."""
    if os.access(path, os.W_OK) and path.stat().st_nlink == 1:
        with path.open("r+b") as file:
            yield file
        return
    with replacing(path, access, lock) as copy:
        if path.exists():
            with path.open("rb") as original:
                shutil.copyfileobj(original, copy)
            copy.flush()
        yield copy


def _losses(lost: list[Segment], found: Collection[Fault]) -> Iterator[Problem]:
    """The lost pieces of each file, joined up, less any that only share a cell with damage."""
    spans: dict[str, list[range]] = {}
    for fault in found:
        spans.setdefault(fault.key, []).append(fault.span)
    for key, pieces in groupby(sorted(lost), lambda piece: piece.key):
        pairs = product(pieces, spans.get(key, ()))
        if runs := joined(range(max(it.start, at), min(it.stop, at + size)) for (_, at, size), it in pairs):
            named = ", ".join(f"{run.start}:{run.stop}" for run in runs[:_RUNS_NAMED])
            if len(runs) > _RUNS_NAMED:
                named += f" and {len(runs) - _RUNS_NAMED:,} more runs, which --json lists"
            bounds = [[run.start, run.stop] for run in runs]
            yield Problem(f"{key} has lost bytes {named}", key, lost_bytes=bounds)
