"""Tell damage from a dataset that has moved on since it was protected, which repair must never undo."""

import json
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.registry import format_named, formats
from gridtool.io.files import Folder, walk
from gridtool.parity.file import StoredParity
from gridtool.store.integrity import Fault
from gridtool.store.manifest import MANIFEST, SUMS, Manifest
from gridtool.store.typed import Json, from_json


def check_is_damage(parity: StoredParity, faults: Collection[Fault]) -> None:
    """Refuse if the differences from what was protected may be something else."""
    with closing(Folder(parity.dataset)) as folder:
        for doubt in (_doubt_about_age, _foreign_edit):
            if reason := doubt(parity, folder, faults):
                raise DamageError(reason)


def outdated(parity: StoredParity) -> str:
    return (
        f"{parity.path.name} was made before the dataset was appended to or replaced; "
        "run gridtool protect again when the dataset is sound"
    )


def _doubt_about_age(parity: StoredParity, folder: Folder, faults: Collection[Fault]) -> str | None:
    remains = folder.read(MANIFEST) or b""
    is_ours = parity.manifest.checksum.encode() in remains
    try:
        if manifest := Manifest.read(folder):
            return None if parity.protects(manifest) else outdated(parity)
    except DamageError:
        pass
    except GridtoolError:
        if not is_ours:  # else a flipped bit made the version newer
            raise
    if is_ours:
        return None
    doubt = f"{MANIFEST} is unreadable, and the dataset may be newer than {parity.path.name}"
    if added := _added_file(parity) or next((it.key for it in faults if it.kind == "too long"), None):
        return f"{doubt}: {added} has been added or has grown"
    if faults and folder.read(SUMS) != parity.copies[SUMS]:
        return f"{doubt}: {SUMS} differs too, and so does {next(iter(faults)).key}"
    # A raw store's attributes are in the manifest alone, so its other files cannot show that they changed.
    if not format_named(parity.manifest.kind).has_own_metadata and _all_written_later(parity):
        return f"{doubt}: every file was written later. If they were only copied, touch {parity.path.name}"
    return None


def _foreign_edit(parity: StoredParity, folder: Folder, faults: Collection[Fault]) -> str | None:
    changed = dict.fromkeys(fault.key for fault in faults if fault.key in parity.copies)
    if changed and (added := _added_file(parity)):
        return f"another tool has added {added}, and {next(iter(changed))} has changed too"
    rewritten = [it.key for it in faults if it.kind != "missing" and it.key not in parity.copies]
    for key in changed:
        old, new = parity.copies[key], folder.read(key) or b""
        try:
            edited = from_json(new, Json)
        except ValueError:
            continue
        # Rot that leaves JSON valid changes a byte or two in place; a tool writes the file anew.
        is_slight = len(old) == len(new) and sum(a != b for a, b in zip(old, new, strict=True)) <= 2
        array = key.rpartition("/")[0] + "/"
        was_resized = edited.get("shape") != json.loads(old).get("shape")
        if not is_slight or (was_resized and any(it.startswith(array) for it in rewritten)):
            return f"another tool has edited {key}; to undo that, delete the file and repair again"
    # Rot does not keep checksums right, so an object that differs yet passes its own was written so.
    for key in dict.fromkeys(fault.key for fault in faults if fault.key not in parity.copies):
        if format_named(parity.manifest.kind).is_sound_in_itself(folder, key, parity.copies):
            return f"another tool has rewritten {key}; to undo that, delete the file and repair again"
    return None


def _added_file(parity: StoredParity) -> str | None:
    known = [it.file_names for it in formats() if it.file_names]  # another format may have replaced it
    files = (file for file in walk(parity.dataset) if any(it.has(file.name) for it in known))
    keys = (str(file.relative_to(parity.dataset)) for file in files)
    return next((key for key in keys if key not in parity.manifest.objects), None)


def _all_written_later(parity: StoredParity) -> bool:
    protected_ns = parity.path.stat().st_mtime_ns
    present = filter(Path.exists, (parity.dataset / key for key in parity.manifest.objects))
    return all(file.is_file() and file.stat().st_mtime_ns > protected_ns for file in present)
