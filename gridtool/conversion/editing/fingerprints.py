"""Short hashes by which a store without times knows its steps, without reading them again."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gridtool.model import roles
from gridtool.model.arrays import Array, Values
from gridtool.model.boxes import Box, whole
from gridtool.model.dataset import Dataset
from gridtool.model.parallel import pieces_of
from gridtool.model.physical import physical
from gridtool.recipe.join.attributes import spread_attributes
from gridtool.runtime.threads import thread_map
from gridtool.sizes import KiB
from gridtool.store.content import StoredFingerprints
from gridtool.store.manifest import Manifest

_DTYPE = np.dtype("<u4")
# Smaller steps are read about as fast as their record would be, which every reader has to parse.
_LEAST_STEP_BYTES = KiB


@dataclass(frozen=True)
class Fingerprints:
    names: Sequence[str]  # of the variables that they cover
    values: Values  # one a step

    def stored(self, dataset: Dataset) -> StoredFingerprints | None:
        if sum(dataset.variables[name].nbytes for name in self.names) < _LEAST_STEP_BYTES * len(self.values):
            return None
        return StoredFingerprints(list(self.names), self.values.astype(_DTYPE).tobytes().hex())


def fingerprints(
    dataset: Dataset, dim: str, names: Sequence[str] | None = None, workers: int | None = None
) -> Fingerprints:
    """They follow from the physical values alone, however those are typed or tiled."""
    if names is None:  # an append may count dates anew, and widen what was an attribute
        dated = [name for name, it in dataset.variables.items() if roles.has_dates(it)]
        dated += [path for name in dated for path in roles.bounds_of(dataset, name)]
        unsteady = {*dated, *spread_attributes(dataset)}
        names = [name for name, it in dataset.variables.items() if dim in it.dims and name not in unsteady]
    total = np.zeros(dataset.dims[dim], np.uint64)
    for name in names if len(total) else ():
        array, axis = physical(name, dataset.variables[name]).data, dataset.variables[name].dims.index(dim)
        boxes = list(pieces_of(array, whole(array.shape)))
        for box, share in zip(
            boxes, thread_map(partial(_read_share, array, axis), boxes, workers), strict=True
        ):
            total[box[axis]] += share
        total = _mixed(total)
    return Fingerprints(names, _short(total))


def stored_fingerprints(manifest: Manifest, store: Dataset, dim: str) -> Fingerprints:
    """A store that has no record of them is read for them."""
    record = manifest.grid.fingerprints
    along = {name for name, it in store.variables.items() if dim in it.dims}
    digits = 2 * _DTYPE.itemsize * store.dims[dim]
    if record and along.issuperset(record.of) and re.fullmatch(f"[0-9a-f]{{{digits}}}", record.steps):
        return Fingerprints(record.of, np.frombuffer(bytes.fromhex(record.steps), _DTYPE))
    return fingerprints(store, dim)


def hashes_of(shares: Values) -> Values:
    """From the sum of each step's shares."""
    return _short(_mixed(shares))


def _short(total: Values) -> Values:
    return (total >> np.uint64(32)).astype(_DTYPE)


def _read_share(array: Array, axis: int, box: Box) -> Values:
    return share_of(array.read(box), axis, box)


def share_of(values: Values, axis: int, box: Box) -> Values:
    """For each step, the sum of its cells in the box, each weighted by its place."""
    sums = np.moveaxis(_bits(values), axis, 0)
    for other in reversed([n for n in range(len(box)) if n != axis]):
        places = np.arange(box[other].start, box[other].stop, dtype=np.uint64)
        sums = sums @ (_mixed(places + np.uint64(other + 1 << 48)) | np.uint64(1))
    return sums


def _bits(values: Values) -> Values:
    if values.dtype.kind not in "iufb":
        hashes = [zlib.crc32(str(it).encode(errors="replace")) for it in values.flat]
        return np.array(hashes, np.uint64).reshape(values.shape)
    numbers = np.add(values, 0.0, dtype=np.float64)  # which makes the two zeros one
    numbers[np.isnan(numbers)] = np.nan
    bits = numbers.view(np.uint64)
    bits ^= bits >> np.uint64(32)
    return bits


def _mixed(numbers: Values) -> Values:
    for _ in range(2):
        numbers = (numbers ^ (numbers >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return numbers
