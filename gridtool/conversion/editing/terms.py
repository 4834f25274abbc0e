"""What a store remembers of the terms of its sums: the time of each, and a hash of some."""

import base64
import math
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from gridtool.conversion.editing.holes import holes_of
from gridtool.conversion.editing.scanning import Scanner
from gridtool.errors import DamageError
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset, base_name
from gridtool.model.selected import Positions, as_range
from gridtool.recipe.computing.derived import Sums
from gridtool.recipe.cutting.cut import values_at
from gridtool.recipe.cutting.labels import labels_of
from gridtool.recipe.lineage import Lineage, channels_of, variable_of_channel
from gridtool.recipe.times.timeline import any_timeline
from gridtool.runtime.memory_cap import make_room
from gridtool.sizes import MiB
from gridtool.store.content import StoredTerms
from gridtool.store.manifest import MANIFEST, Manifest

# Every reader parses the manifest. These many hashes take 350 kB, and these many hours are 120 years.
_MOST_HASHES, MOST_TERMS = 1 << 16, 1 << 20
# Half a year of hours, which is longer than ERA5 stays preliminary.
_RECENT_TERMS = 4096
# Hashing reads a term again. A conversion spends that on these bytes, and on this share of the other terms.
_CHEAP_BYTES, _SHARE = 8 * MiB, 1 / 16


@dataclass(frozen=True)
class Terms:
    times: Values  # ascending
    hashes: Values  # 0 where unknown

    @classmethod
    def unknown(cls, times: Values) -> Self:
        return cls(times := np.unique(times), np.zeros(len(times), np.uint32))

    def hashes_at(self, times: Values) -> Values:
        hashes, is_held = np.zeros(len(times), np.uint32), np.isin(times, self.times)
        hashes[is_held] = self.hashes[np.searchsorted(self.times, times[is_held])]
        return hashes

    def only(self, is_kept: Values) -> "Terms":
        return Terms(self.times[is_kept], self.hashes[is_kept])

    def replaced_by(self, newer: "Terms") -> "Terms":
        times, firsts = np.unique(np.append(newer.times, self.times), return_index=True)
        return Terms(times, np.append(newer.hashes, self.hashes)[firsts])

    def is_outdated_by(self, newer: "Terms") -> bool:
        is_changed = (self.hashes > 0) & (newer.hashes_at(self.times) != self.hashes)
        return len(newer.times) > len(self.times) or bool(is_changed.any())

    def stored(self) -> StoredTerms:
        hashes = self.hashes.astype("<u4")
        hashes[np.flatnonzero(hashes)[:-_MOST_HASHES]] = 0
        parts = np.diff(self.times, prepend=0).astype("<i8"), hashes
        return StoredTerms(*(base64.b64encode(zlib.compress(it.tobytes())).decode() for it in parts))


def stored_terms(manifest: Manifest, label: str) -> Terms | None:
    if not (record := (manifest.grid.terms or {}).get(label)):
        return None
    try:
        steps, hashes = (
            np.frombuffer(zlib.decompressobj().decompress(base64.b64decode(text), 8 * MOST_TERMS), dtype)
            for text, dtype in ((record.times, "<i8"), (record.hashes, "<u4"))
        )
        if len(steps) != len(hashes) or (np.diff(times := np.cumsum(steps)) <= 0).any():
            raise ValueError
    except (ValueError, zlib.error):
        raise DamageError(f"{manifest.folder.name}/{MANIFEST} is damaged: the terms of {label}") from None
    return Terms(times, hashes)


def records(
    terms: Mapping[str, Terms], earlier: Mapping[str, StoredTerms] | None = None
) -> dict[str, StoredTerms] | None:
    """For the manifest, which has the `earlier` ones."""
    kept = {label: it for label, it in (earlier or {}).items() if label not in terms}
    fitting = {label: it.stored() for label, it in terms.items() if 0 < len(it.times) <= MOST_TERMS}
    return dict(sorted((kept | fitting).items())) or None


class SourceTerms:
    """The steps of a variable of the sources, before they are summed and before any time is left out."""

    def __init__(self, name: str, sums: Sums, instants: Values, scanner: Scanner) -> None:
        self.name, self.dim, self.scanner = name, sums.own_dim, scanner
        whole, dims = sums.dataset, sums.dataset.variables[name].dims
        cuts = {dim: _in_order(sums, dim) for dim in dims if dim != self.dim}
        self.dataset = values_at(replace(whole, variables={name: whole.variables[name]}), cuts)
        self.times, self.positions = np.unique(instants, return_index=True)
        self.hashes = np.zeros(len(self.times), np.uint32)  # so far; its channels share them
        self.files = [it for it in sums.file_times() if len(it)]

    def with_values(self, times: Values) -> Values:
        """Those of these times at which the variable is not all missing."""
        steps = self.positions[np.searchsorted(self.times, times)]
        return np.asarray(times[self.scanner.have_values(self.dataset, self.name, self.dim, steps)])

    def hashed(self, reach: int, is_edit: bool, held: Terms | None = None) -> Terms:
        """Hashed where later sources may begin or end: lately, and between files. Also where `held` is."""
        length = len(self.times)
        cheap = _CHEAP_BYTES * length // max(1, self.dataset.variables[self.name].nbytes)
        is_wanted = np.arange(length, 0, -1) <= (_RECENT_TERMS if is_edit else min(cheap, _RECENT_TERMS))
        if held:
            is_wanted |= held.hashes_at(self.times) > 0
        seams = np.unique(np.searchsorted(self.times, [it.min() for it in self.files]))
        allowed = min(max(cheap, _SHARE * length, 1), _MOST_HASHES // 2)
        every = max(1, math.ceil(2 * reach * len(seams[1:]) / allowed))
        for seam in 0, *seams[::every].tolist(), length:
            is_wanted[max(0, seam - reach) : seam + reach] = True
        is_wanted &= self.hashes == 0
        found = self.scanner.hashes(self.dataset, self.name, self.dim, self.positions[is_wanted])
        self.hashes[is_wanted] = np.maximum(found, 1)
        terms = Terms(self.times, self.hashes.copy())
        if holes := holes_of(self.dataset, self.name):
            return terms.only(self.scanner.are_given(holes, self.name, self.dim, self.positions))
        return terms


def _in_order(sums: Sums, dim: str) -> Positions:
    """The selected positions, by label or from the north: a join has the order of whichever file is first."""
    positions = sums.taken[dim].read() if dim in sums.taken else np.arange(sums.dataset.dims[dim])
    if (labels := labels_of(sums.dataset, dim)) is not None:
        order = np.argsort(labels[positions], kind="stable")
        is_latitude = roles.angle(dim, sums.dataset.variables[dim]) == "latitude"
        positions = positions[order[::-1] if is_latitude else order]
    return (as_range(positions) if len(positions) else None) or positions


@dataclass(frozen=True)
class Summed:
    """A variable of sums, or such a channel of one."""

    name: str
    channel: str
    reach: int  # how many terms a sum has before its own step
    terms: SourceTerms | None  # unless the sources were summed already

    @property
    def label(self) -> str:
        return f"{self.name}:{self.channel}" if self.channel else self.name


def summed(
    dataset: Dataset, dims: Collection[str], lineage: Lineage, sums: Mapping[str, Sums], scanner: Scanner
) -> Iterator[Summed]:
    """What is summed along one of `dims`."""
    paths, times = {base_name(it): it for it in sums}, [*roles.lead_dims(dataset), *roles.time_dims(dataset)]
    terms_of = cache(lambda path: _terms_of(path, sums[path], scanner))
    for name in (it for it in lineage.derived if it in dataset.variables):
        variable = dataset.variables[name]
        if (axis := roles.time_axis(variable, times)) is None or variable.dims[axis] not in dims:
            continue
        for channel in channels_of(dataset, name) or [""]:
            uses = lineage.of(name, channel).get("accumulate", ())
            if reach := sum(uses) - len(uses):
                path = name if name in sums else paths.get(variable_of_channel(channel, paths), "")
                is_own = path in sums and len(uses) == 1
                yield Summed(name, channel, reach, terms_of(path) if is_own else None)


def _terms_of(name: str, sums: Sums, scanner: Scanner) -> SourceTerms | None:
    timeline = any_timeline([sums.dataset], sums.dim)
    if not timeline or (length := timeline.parts[0].shape[0]) > MOST_TERMS:
        return None
    make_room(64 * length, f"holding the times of the terms of {name}")
    return SourceTerms(name, sums, timeline.instants[0], scanner)


def first_terms(
    dataset: Dataset, lineage: Lineage, sums: Mapping[str, Sums], is_edit: bool, scanner: Scanner
) -> dict[str, StoredTerms] | None:
    """What a new store must remember for an update to redo its sums."""
    dims = set(roles.time_dims(dataset)) - set(roles.lead_dims(dataset))
    found = summed(dataset, dims, lineage, sums, scanner)
    return records({it.label: it.terms.hashed(it.reach, is_edit) for it in found if it.terms})
