"""The part of `verify` that concerns parity."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.zarr.soundness import is_sound_in_itself
from gridtool.io.files import Folder
from gridtool.parity.file import StoredParity, parity_path
from gridtool.parity.history import outdated
from gridtool.parity.lock import without_writers
from gridtool.parity.protect import protect
from gridtool.parity.repair import repair
from gridtool.runtime.threads import Progress
from gridtool.store.integrity import Fault
from gridtool.store.manifest import MANIFEST, Manifest
from gridtool.store.problems import Problem

_RUNS_NAMED = 5


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)
    read_bytes: int = 0


def check_parity(dataset: Path, manifest: Manifest, every_cell: bool, workers: int | None) -> Findings:
    if not parity_path(dataset).exists():
        return Findings()
    try:
        parity = StoredParity(dataset)
    except DamageError as error:
        return Findings([Problem(str(error))])
    except GridtoolError as error:
        return Findings(notes=[str(error)])
    except PermissionError:
        return Findings(notes=[f"{parity_path(dataset)} was not checked: you have no permission to read it"])
    if not parity.protects(manifest):
        return Findings(notes=[outdated(parity)])
    if manifest.folder.read(MANIFEST) != parity.copies[MANIFEST]:  # its checksum leaves out white space
        return Findings([Problem(f"{MANIFEST} has been changed or damaged", MANIFEST)])
    if every_cell and not parity.is_sound(workers):
        return Findings([Problem(f"{parity.path.name} is damaged; verify --repair writes it anew")])
    return Findings()


def heal(dataset: Path, workers: int | None, progress: Progress | None) -> Findings:
    """Repair the dataset and then its parity, or say why not."""
    if not (path := parity_path(dataset)).exists():
        return Findings([Problem(f"nothing was changed: {path} is missing; gridtool protect makes parity")])
    try:
        with without_writers(dataset) as lock:
            parity = StoredParity(dataset)
            outcome = repair(parity, _rewritten_values, lock, workers, progress)
    except DamageError as error:
        return Findings([Problem(f"nothing was changed: {error}")])
    if outcome.refusal:
        return Findings([Problem(f"nothing was changed: {outcome.refusal}")])
    if outcome.lost:
        summary = Problem("nothing was changed: the damage is more than the parity can rebuild")
        return Findings([*(_loss(key, runs) for key, runs in outcome.lost.items()), summary])
    if not parity.is_sound(workers):
        protect(dataset, workers=workers, progress=progress)
        outcome.repaired.append(f"../{path.name}")
    note = f"in case it was an edit, what was overwritten is kept in {outcome.kept_in}"
    return Findings([], [note] if outcome.kept_in else [], outcome.repaired, outcome.read_bytes)


def _rewritten_values(parity: StoredParity, found: Collection[Fault]) -> str | None:
    """Rot does not keep checksums right, so an object that differs yet passes its own was written so."""
    with closing(Folder(parity.dataset)) as folder:
        for key in dict.fromkeys(fault.key for fault in found if fault.key not in parity.copies):
            if is_sound_in_itself(folder, key, parity.copies):
                return f"another tool has rewritten {key}; to undo that, delete the file and repair again"
    return None


def _loss(key: str, runs: list[range]) -> Problem:
    named = ", ".join(f"{run.start}:{run.stop}" for run in runs[:_RUNS_NAMED])
    more = f" and {len(runs) - _RUNS_NAMED:,} more runs, which --json lists" * (len(runs) > _RUNS_NAMED)
    spans = [[run.start, run.stop] for run in runs]
    return Problem(f"{key} has lost bytes {named}{more}", key, lost_bytes=spans)
