"""The part of `verify` that concerns parity."""

from dataclasses import dataclass, field
from pathlib import Path

from gridtool.errors import DamageError, GridtoolError
from gridtool.parity.file import StoredParity, parity_path
from gridtool.parity.history import outdated
from gridtool.parity.lock import without_writers
from gridtool.parity.protect import protect
from gridtool.parity.repair import repair
from gridtool.runtime.threads import Progress
from gridtool.store.manifest import MANIFEST, Manifest
from gridtool.store.problems import Problem

_RUNS_NAMED = 5


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)
    read_bytes: int = 0


@dataclass(frozen=True)
class ParityCheck:
    """All that `verify` asks of the parity of a local folder, which need not have any."""

    dataset: Path
    workers: int | None
    progress: Progress | None

    @property
    def path(self) -> Path:
        return parity_path(self.dataset)

    def refuse_lost_manifest(self) -> None:
        """For a folder that has no manifest."""
        if self.path.exists():
            raise DamageError(
                f"{self.dataset / MANIFEST} is missing, though {self.path.name} shows that there was one"
            )

    def check(self, manifest: Manifest, every_cell: bool) -> Findings:
        if not self.path.exists():
            return Findings()
        try:
            parity = StoredParity(self.dataset)
        except DamageError as error:
            return Findings([Problem(str(error))])
        except GridtoolError as error:
            return Findings(notes=[str(error)])
        except PermissionError:
            return Findings(notes=[f"{self.path} was not checked: you have no permission to read it"])
        if not parity.protects(manifest):
            return Findings(notes=[outdated(parity)])
        if manifest.folder.read(MANIFEST) != parity.copies[MANIFEST]:  # its checksum leaves out white space
            return Findings([Problem(f"{MANIFEST} has been changed or damaged", MANIFEST)])
        if every_cell and not parity.is_sound(self.workers):
            return Findings([Problem(f"{parity.path.name} is damaged; verify --repair writes it anew")])
        return Findings()

    def heal(self) -> Findings:
        """Repair the dataset and then its parity, or say why not."""
        if not self.path.exists():
            return Findings(
                [Problem(f"nothing was changed: {self.path} is missing; gridtool protect makes parity")]
            )
        try:
            with without_writers(self.dataset) as lock:
                parity = StoredParity(self.dataset)
                outcome = repair(parity, lock, self.workers, self.progress)
        except DamageError as error:
            return Findings([Problem(f"nothing was changed: {error}")])
        if outcome.refusal:
            return Findings([Problem(f"nothing was changed: {outcome.refusal}")])
        if outcome.lost:
            summary = Problem("nothing was changed: the damage is more than the parity can rebuild")
            return Findings([*(_loss(key, runs) for key, runs in outcome.lost.items()), summary])
        if not parity.is_sound(self.workers):
            protect(self.dataset, workers=self.workers, progress=self.progress)
            outcome.repaired.append(f"../{self.path.name}")
        note = f"in case it was an edit, what was overwritten is kept in {outcome.kept_in}"
        return Findings([], [note] if outcome.kept_in else [], outcome.repaired, outcome.read_bytes)


def _loss(key: str, runs: list[range]) -> Problem:
    named = ", ".join(f"{run.start}:{run.stop}" for run in runs[:_RUNS_NAMED])
    more = f" and {len(runs) - _RUNS_NAMED:,} more runs, which --json lists" * (len(runs) > _RUNS_NAMED)
    spans = [[run.start, run.stop] for run in runs]
    return Problem(f"{key} has lost bytes {named}{more}", key, lost_bytes=spans)
