"""One writer of a dataset at a time, and putting right what a killed one left beside it."""

import glob
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.io.access import Access
from gridtool.io.atomic import exchange, flush
from gridtool.io.lock import BusyError, Lock, locked

LOCK = "lease"
_TRASH = "trash-"


def staging_folder(dest: Path) -> Path:
    return dest.with_name(f".{dest.name}.partial")


def stand_in_for(dest: Path) -> Path:
    """During an edit, the store's folder and its stand-in take turns here."""
    return staging_folder(dest) / "new-stand-in"


@contextmanager
def sole_writer(dest: Path, name: object = None) -> Iterator[Lock]:
    """Lock the resolved path `dest` against other runs. The lock lies in its staging folder."""
    home = staging_folder(dest)
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, home)
        while True:
            try:
                _make_home(home, dest)
                lock = stack.enter_context(locked(home / LOCK, name or dest, wait=False))
                break
            except FileNotFoundError:
                if not home.parent.is_dir():
                    raise  # otherwise another run has just finished, and removed the folder
        _settle(dest)
        try:
            yield lock
        finally:
            if lock.is_held:
                _settle(dest)


def clear_dead_lock(dest: Path) -> None:
    """A run that is killed as it ends leaves its lock, which a rerun with nothing to do would never take."""
    if staging_folder(dest).exists():
        with suppress(OSError, BusyError), sole_writer(dest):
            pass


def _make_home(home: Path, dest: Path) -> None:
    """Whoever may write `dest` may work here too, so that no user's killed run locks the others out."""
    home.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(home, os.W_OK | os.X_OK):
        _remove_if_empty(home)  # its maker was killed before it could open it up
    try:
        home.mkdir(0o700)
    except FileExistsError:
        return
    shared = Access.of(home.parent)
    if shared.mode & stat.S_ISVTX:  # as in /tmp, where all may write but none may touch another's files
        shared = Access.of(dest) if dest.is_dir() else replace(shared, mode=0o755)
    inherited = home.stat().st_mode & stat.S_ISGID
    replace(shared, mode=shared.mode & 0o777 | 0o700 | inherited).give_to(home)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def throw_away(path: Path, home: Path) -> None:
    """The rename keeps anything half removed, or another user's and not removable, from being used again."""
    if os.path.lexists(path):
        remove(path.rename(home / f"{_TRASH}{os.urandom(8).hex()}"))


def remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
    # What is left lies in read-only folders.
    for inner, _, _ in os.walk(path):
        if not os.access(inner, os.W_OK):
            with suppress(OSError):
                os.chmod(inner, 0o700)
    shutil.rmtree(path, ignore_errors=True)


def swap_in(new: Path, dest: Path) -> None:
    """Replace the folder `dest`. Where that takes two steps, the old one waits beside it in between."""
    if not exchange(new, dest):
        dest.rename(_former(dest)[0])
        flush(dest.parent)
        new.rename(dest)


def change_places(aside: Path, dest: Path) -> None:
    """Like `swap_in`, but the folder that was `dest` always ends up at `aside`."""
    swap_in(aside, dest)
    if not aside.exists():
        _former(dest)[0].rename(aside)
    flush(dest.parent)


def _former(dest: Path) -> tuple[Path, Path]:
    """Outside the staging folder, which users remove. Version 0.1 put it inside."""
    return dest.with_name(f".{dest.name}.former"), staging_folder(dest) / "old"


def _settle(dest: Path) -> None:
    """Put a replaced dataset back if the new one did not arrive, else remove it."""
    home = staging_folder(dest)
    for old in filter(os.path.isdir, _former(dest)):
        if dest.is_dir() and any(dest.iterdir()):
            with suppress(PermissionError):  # it is left for a user who may write it
                throw_away(old, home)
        else:
            old.rename(dest)
            flush(dest.parent)
    for trash in home.glob(f"{_TRASH}*"):
        remove(trash)


def restore(path: Path) -> None:
    """If `path` is missing because an overwrite was killed between its two steps, bring the old one back."""
    if os.path.exists(path):
        return
    dest = Path(os.path.realpath(path))
    if dest.name and (old := next(filter(os.path.isdir, _former(dest)), None)):
        try:
            with sole_writer(dest):
                pass
        except (OSError, BusyError):
            if not dest.exists():
                raise GridtoolError(
                    f"{path} is being replaced, or that was interrupted; the old dataset is whole in {old}"
                ) from None


def restore_matches(pattern: str) -> None:
    """The same for each dataset that a glob would have matched."""
    folder, name = os.path.split(pattern.rstrip("/"))
    for old in glob.glob(os.path.join(folder, f".{name}.former"), recursive=True):
        restore(Path(old).with_name(Path(old).stem[1:]))
