"""Sort the fields of one grid into variables, and name those."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gridtool.formats.grib.fields import Fields, occurrences, partition, ranks, repeats
from gridtool.formats.grib.headers import Header
from gridtool.formats.grib.products import word
from gridtool.model.arrays import Values

# Among namesakes, these keep the bare name.
_PLAIN = ("isobaricInhPa", "instant")
FINAL, PRELIMINARY = "0001", "0005"
_GFS_SUM = ["kwbc", "accum", "96"]
# Keys that may change within a variable, so they split it only where two fields would take one place.
_TELLING_KEYS = ("dataType", "stream", "centre", "class", "expver", "system", "method", "origin", "edition")
# These differ between two ways to write one field.
_SPELLING = re.compile(
    r".*(Length|Padding|padding|Unit|[sS]ection|[fF]lag|Present|Degrees|GridPoint|Increment|Given).*"
    r"|forecastTime|lengthOfTimeRange|P[12]|NV|pv.*|timeRangeIndicator|(local)?[tT]ablesVersion"
)


@dataclass(frozen=True)
class Series:
    """The fields of one variable."""

    rows: Values
    name: str
    traits: tuple[str, ...]  # all that it is, its parameter's name first, whether or not `name` tells
    outdated: int = 0  # preliminary fields that gave way to final ones

    def narrowed(self, rows: Values, label: str, is_telling: bool = True) -> "Series":
        name = f"{self.name}_{label}" if is_telling and label and label not in _PLAIN else self.name
        return replace(self, rows=rows, name=name, traits=(*self.traits, label) if label else self.traits)

    def split(self, labels: Values) -> list["Series"]:
        parts = partition(self.rows, labels)
        return [self.narrowed(rows, label, len(parts) > 1) for label, rows in parts.items()]


def sort_into_series(fields: Fields, rows: Values) -> list[Series]:
    """The result depends on which fields there are, and not on their order."""
    found = []
    for name, own in partition(rows, fields.each(rows, lambda it: fields.products[it].name)).items():
        keys = {key for it in fields.products_of(own) for key, _ in it.traits}
        first = ("level", "statistic", "members", "probability")
        series = [Series(own, name, (name,))]
        for key in (*first, *sorted(keys - {*first, "parameter"}), "parameter"):
            trait = partial(_trait, fields, key)
            series = [part for it in series for part in it.split(fields.each(it.rows, trait))]
        for divide in (_by_layer, _by_ensemble, _without_outdated, _told_apart):
            series = [part for it in series for part in divide(fields, it)]
        found += series
    return found


def _trait(fields: Fields, key: str, header: int) -> str:
    return dict(fields.products[header].traits).get(key, "")


def _by_layer(fields: Fields, series: Series) -> list[Series]:
    """A layer's level is just one of its surfaces, which several layers may share."""
    layers = defaultdict(set)
    for product in fields.products_of(series.rows):
        layers[product.position.level].add(product.layer)
    if all(len(it) == 1 for it in layers.values()):
        return [series]
    return series.split(fields.each(series.rows, lambda it: fields.products[it].layer))


def _by_ensemble(fields: Fields, series: Series) -> list[Series]:
    """A forecast that is no member must not pass for the control."""
    products = fields.products_of(series.rows)
    if all(it.is_member for it in products) or not any(it.position.number for it in products):
        return [series]
    return series.split(fields.each(series.rows, lambda it: "ens" * fields.products[it].is_member))


def _without_outdated(fields: Fields, series: Series) -> list[Series]:
    if not {FINAL, PRELIMINARY} <= {it.expver for it in fields.products_of(series.rows)}:
        return [series]
    slots, versions = (
        fields.slots(series.rows),
        fields.each(series.rows, lambda it: fields.products[it].expver),
    )
    is_outdated = (versions == PRELIMINARY) & np.isin(slots, slots[versions == FINAL])
    return [replace(series, rows=series.rows[~is_outdated], outdated=int(is_outdated.sum()))]


def _told_apart(fields: Fields, series: Series) -> list[Series]:
    """Split until no two fields take one place, unless no key tells them apart."""
    slots = fields.slots(series.rows)
    if clashes := repeats(slots):
        for labels in _distinctions(fields, series.rows, slots):
            if repeats(slots, labels) < clashes:
                return [part for it in series.split(labels) for part in _told_apart(fields, it)]
    return [series]


def _distinctions(fields: Fields, rows: Values, slots: Values) -> Iterator[Values]:
    """Ways to label the fields, the most telling first."""
    yield _periods(fields, rows, slots)
    # One header for each of the fields that share a place with a different one.
    pairs = np.unique(ranks(slots, fields.header[rows]), return_index=True)[1]
    clashing = rows[pairs[np.bincount(slots[pairs])[slots[pairs]] > 1]]
    headers = [fields.headers[it] for it in fields.headers_of(clashing)]
    if not headers:
        return
    others = dict.fromkeys(key for it in headers[:64] for key in it.key_names())
    keys = [*_TELLING_KEYS, *(key for key in others if not _SPELLING.fullmatch(key))]
    for some in (keys[: len(_TELLING_KEYS)], keys[len(_TELLING_KEYS) :]):
        # Header by header, which is many times faster than key by key.
        labels = {it: [_label(fields.headers[it], key) for key in some] for it in fields.headers_of(rows)}
        for at in range(len(some)):
            if len(set((column := {it: own[at] for it, own in labels.items()}).values())) > 1:
                yield fields.each(rows, column.__getitem__)


def _label(header: Header, key: str) -> str:
    is_word = key in ("dataType", "stream", "centre", "class", "origin")
    value = header.get(key, str if is_word else None)
    if value is None:
        return ""
    value = "_".join(map(word, value[:8])) if isinstance(value, np.ndarray | list) else word(value)
    return value if is_word else f"{word(key)}{value}"


def _periods(fields: Fields, rows: Values, slots: Values) -> Values:
    """Sums that end together are named by their lengths, or else one is the total since the run began."""
    seconds, which = np.unique(fields.valid[rows] - fields.starts[rows], return_inverse=True)
    lengths = np.array([f"{it // 60}min" if it % 3600 else f"{it // 3600}h" for it in seconds.tolist()])[
        which
    ]
    is_total = fields.starts[rows] == fields.runs[rows]
    # GFS has a sum that restarts every six hours, and then the total. Until then their headers are the same.
    header = fields.headers[fields.header[rows[0]]]
    if [header.get(it, str) for it in ("centre", "stepType", "generatingProcessIdentifier")] == _GFS_SUM:
        is_early = is_total & (fields.valid[rows] - fields.runs[rows] <= 6 * 3600)
        copies = ranks(slots, fields.table["file"][rows])
        is_total &= ~(is_early & (np.bincount(copies)[copies] == 2) & (occurrences(copies) == 0))
    totals = np.where(is_total, "total", "interval")
    return totals if repeats(slots, totals) <= repeats(slots, lengths) else lengths
