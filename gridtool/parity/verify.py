"""The part of `verify` that concerns parity."""

from dataclasses import dataclass, field
from pathlib import Path

from gridtool.errors import DamageError, GridtoolError
from gridtool.parity.file import StoredParity, parity_path
from gridtool.parity.history import outdated
from gridtool.store.manifest import MANIFEST, Manifest
from gridtool.store.problems import Problem


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)
    read_bytes: int = 0  # of the sound cells that the damaged ones were rebuilt from


def refuse_lost_manifest(dataset: Path) -> None:
    """For a folder that has no manifest."""
    if (path := parity_path(dataset)).exists():
        raise DamageError(f"{dataset / MANIFEST} is missing, though {path.name} shows that there was one")


def check_parity(dataset: Path, manifest: Manifest, every_cell: bool, workers: int | None) -> Findings:
    """The dataset need not have any."""
    if not (path := parity_path(dataset)).exists():
        return Findings()
    try:
        parity = StoredParity(dataset)
    except DamageError as error:
        return Findings([Problem(str(error))])
    except GridtoolError as error:
        return Findings(notes=[str(error)])
    except PermissionError:
        return Findings(notes=[f"{path} was not checked: you have no permission to read it"])
    if not parity.protects(manifest):
        return Findings(notes=[outdated(parity)])
    if manifest.folder.read(MANIFEST) != parity.copies[MANIFEST]:  # its checksum leaves out white space
        return Findings([Problem(f"{MANIFEST} has been changed or damaged", MANIFEST)])
    if every_cell and not parity.is_sound(workers):
        return Findings([Problem(f"{path.name} is damaged; verify --repair writes it anew")])
    return Findings()
