"""`protect`: add parity beside a dataset, so that `verify --repair` can heal it."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.access import Access, common_access
from gridtool.io.atomic import naming
from gridtool.io.guard import sole_writer
from gridtool.io.lock import Lock
from gridtool.io.paths import PathLike, local_folder, locate_one
from gridtool.io.places import stamp, stamp_and_version
from gridtool.io.stamp import TouchedError, again_if_touched
from gridtool.options import check_least
from gridtool.parity.codes import Code
from gridtool.parity.file import MAGIC, Parity, StoredParity, parity_path
from gridtool.runtime.threads import Progress
from gridtool.store.integrity import faults
from gridtool.store.manifest import MANIFEST, SUMS, Manifest


@dataclass(frozen=True)
class Protection:
    path: str
    parity: str
    up_to_date: bool
    code: str
    data_bytes: int
    parity_bytes: int
    survives_faults: int  # flipped bits, or lost files of up to `survives_each_bytes`, anywhere
    survives_each_bytes: int
    survives_file_bytes: int  # one lost file, or run of bytes
    too_large: list[str]  # files that cannot be rebuilt whole


@again_if_touched
def protect(
    path: PathLike,
    *,
    overhead: float | None = None,
    code: str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Protection:
    """Write `NAME.parity` beside a Zarr store, raw store or pack that gridtool wrote.

    `overhead` is a percentage, and `code` is `"rs"` or `"lrc"`. They default to those of the parity that is
    already there, or else to 15 and `"rs"`.
    """
    check_least(1, workers=workers)
    dataset = local_folder(locate_one(path, "protect"), "protect")
    with without_writers(dataset) as lock:
        before, version = stamp_and_version(dataset)
        if not (manifest := Manifest.at(dataset)):
            raise GridtoolError(f"gridtool did not write {dataset}, so it has no checksums; convert it first")
        if manifest.unsettled:
            raise GridtoolError(f"an edit of {dataset} was interrupted; run it again, then protect")
        old = _earlier_parity(dataset)
        usual = old.code if old else Code("rs", 3)
        name = code or usual.name
        wanted = Code(name, usual.parity_cells) if overhead is None else Code.with_overhead(name, overhead)
        if old and old.protects(manifest) and old.code == wanted and old.is_sound(workers):
            _refuse_damage(manifest, workers)
            # The dataset may have been closed to some readers since.
            (Access.of(old.path) & common_access(dataset).for_derived_file()).give_to(old.path)
            return _report(old, up_to_date=True)

        def check() -> None:
            soundness.result()
            if stamp(dataset) != before:
                error = TouchedError if stamp_and_version(dataset)[1] == version else GridtoolError
                raise error(f"{dataset} changed while it was being protected; run protect again")

        keys = [*manifest.metadata, SUMS, MANIFEST]
        parity = Parity(dataset, wanted, {key: manifest.folder.read(key) or b"" for key in keys}, None)
        with ThreadPoolExecutor(1) as checker:
            soundness = checker.submit(_refuse_damage, manifest, 1)
            parity.write(check, progress, lock)
    return _report(parity, up_to_date=False)


@contextmanager
def without_writers(dataset: Path) -> Iterator[Lock | None]:
    """Keeps appends and overwrites out, but leaves an interrupted run's work for it to resume."""
    place = dataset.resolve()
    if not os.access(place.parent, os.W_OK):
        yield None  # nothing of this user's can be written there
        return
    with sole_writer(place, dataset) as lock, naming(dataset):
        yield lock


def _refuse_damage(manifest: Manifest, workers: int | None) -> None:
    if fault := next(faults(manifest, workers), None):
        cause = f"{fault.key} is {fault.kind}"
        raise DamageError(f"{manifest.folder.name} was not protected: {cause}; see verify --repair")


def _earlier_parity(dataset: Path) -> StoredParity | None:
    path = parity_path(dataset)
    if not path.exists():
        return None
    with suppress(DamageError):
        return StoredParity(dataset)
    if path.is_file():
        with path.open("rb") as file:
            if MAGIC.startswith(file.read(len(MAGIC))):
                return None
    raise GridtoolError(f"{path} exists and is not gridtool's parity; move it or remove it")


def _report(parity: Parity, up_to_date: bool) -> Protection:
    stripes, tolerance = parity.stripes, parity.code.tolerance
    reach = tolerance * stripes.count
    return Protection(
        path=str(parity.dataset),
        parity=str(parity.path),
        up_to_date=up_to_date,
        code=parity.code.name,
        data_bytes=stripes.total_bytes + sum(map(len, parity.copies.values())),
        parity_bytes=parity.path.stat().st_size,
        survives_faults=tolerance,
        survives_each_bytes=stripes.longest_run(1),
        survives_file_bytes=stripes.longest_run(tolerance),
        too_large=[k for k, size in stripes.sizes.items() if len(stripes.cells_of(k, range(size))) > reach],
    )
