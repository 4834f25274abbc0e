"""What was done to a dataset's values on their way from the first sources. Every copy carries it on."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import Self

import numpy as np

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.sink import RECORD_ATTR
from gridtool.io.source import Tree
from gridtool.model import roles
from gridtool.model.arrays import TEXT, Array
from gridtool.model.dataset import CHANNEL, STACK, Dataset, base_name
from gridtool.recipe.choose import names_matching, new_path
from gridtool.recipe.option import Trace, declared_options, flag_of
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.times.instants import blocks, extent, in_blocks, usual_step
from gridtool.store.content import StoredLineage
from gridtool.store.manifest import MANIFEST, Manifest
from gridtool.store.typed import Count, Json, Record, from_json, plain, typed

_EVERY_CHANNEL = ""
_MOST_SPANS = 1000
# The trace of each option that a variable has been through, by the option's name.
Derivation = Json


class _AttributeRecord(Record, frozen=True):
    """One variable's lineage, where there is no manifest to hold it."""

    channels: dict[str, Derivation]
    step: Count


def _trace_of(option: str) -> Trace:
    """The lineage of a step that is not installed is carried on all the same."""
    declared = declared_options([option]).get(option)
    return (declared and declared.trace) or Trace()


def _traces() -> dict[str, Trace]:
    return {name: it.trace for name, it in declared_options().items() if it.trace}


def _changes(derivation: Derivation) -> Derivation:
    return {option: it for option, it in derivation.items() if it != _trace_of(option).unchanged}


def _then(earlier: Derivation, later: Derivation) -> Derivation:
    both = {key: _trace_of(key).then(earlier[key], it) if key in earlier else it for key, it in later.items()}
    return _changes(earlier | both)


def _differing(a: Derivation, b: Derivation) -> list[str]:
    return [option for option in _traces() | a | b if a.get(option) != b.get(option)]


def _spelled(derivation: Derivation, option: str, name: str) -> str:
    values = _trace_of(option).spell(name, derivation[option]) if option in derivation else ()
    return " then ".join(f"{flag_of(option)} {it}" for it in values) or f"no {flag_of(option)}"


@dataclass(frozen=True)
class Lineage:
    # By variable, then by channel.
    derived: Mapping[str, Mapping[str, Derivation]] = field(default_factory=dict)
    step: int = 0  # between the terms of the sums, where that is known
    # The first and last instants of the stretches of the sources from which only some steps were taken.
    selected: Sequence[Sequence[int]] = ()
    complete: bool = True  # not so in a store that began before gridtool recorded this

    def of(self, name: str, channel: str = _EVERY_CHANNEL) -> Derivation:
        own = self.derived.get(name, {})
        return own.get(channel, own.get(_EVERY_CHANNEL, {}))

    def then(self, names: Iterable[str], /, **later: object) -> Self:
        derived = dict(self.derived)
        later = _changes(later)
        for name in names if later else ():
            channels = dict.fromkeys([_EVERY_CHANNEL, *derived.get(name, ())])
            derived[name] = {channel: _then(self.of(name, channel), later) for channel in channels}
        return replace(self, derived=derived)

    def stacked(self, dataset: Dataset, names: Collection[str]) -> Self:
        """For `dataset`, whose stack was made of `names`."""
        paths = {base_name(name): name for name in names}
        own = {
            it: self.of(paths.get(variable_of_channel(it, paths), "")) for it in channels_of(dataset, STACK)
        }
        derived = {name: it for name, it in self.derived.items() if name not in names}
        own = {channel: it for channel, it in own.items() if it}
        return replace(self, derived=derived | ({STACK: own} if own else {}))

    def with_selected(self, spans: Iterable[Sequence[int]]) -> Self:
        merged: list[list[int]] = []
        for first, last in sorted(map(tuple, [*self.selected, *spans])):
            if merged and first <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], last)
            else:
                merged.append([first, last])
        return replace(self, selected=merged)

    def stored(self) -> StoredLineage:
        same = {option: it.unchanged for option, it in _traces().items() if it.unchanged is not None}
        derived = {name: {key: same | it for key, it in own.items()} for name, own in self.derived.items()}
        return StoredLineage(derived, self.step, [(a, b) for a, b in self.selected], self.complete)


def channels_of(dataset: Dataset, name: str) -> list[str]:
    labels = dataset.variables.get(CHANNEL)
    if labels is None or (labels.dims, labels.dtype) != ((CHANNEL,), TEXT):
        return []
    return list(labels.data.read()) if name != CHANNEL and CHANNEL in dataset.variables[name].dims else []


def spans_of(instants: Array) -> list[list[int]]:
    """The first and last instants of the stretches between gaps, or of them all where gaps are very many."""
    step, (low, high) = usual_step(in_blocks(instants)), extent(instants)
    ends, last = [low], low
    for _, values in blocks(instants):
        times = np.maximum.accumulate(np.append(last, values))
        before = np.flatnonzero(np.diff(times) > 1.5 * step)[:_MOST_SPANS]
        ends, last = ends + np.stack([times[before], times[before + 1]], axis=1).ravel().tolist(), times[-1]
        if len(ends) > 2 * _MOST_SPANS or (np.diff(values) < 0).any():
            return [[int(low), int(high)]]
    return [[int(first), int(last)] for first, last in zip(ends[::2], [*ends[1::2], high], strict=True)]


def stored_lineage(manifest: Manifest, dataset: Dataset | None = None) -> Lineage:
    """For a store without the record, `dataset` lets its options tell what they can."""
    if not (record := manifest.grid.lineage):
        return replace(_implied(dataset, Recipe.stored(manifest)) if dataset else Lineage(), complete=False)
    try:
        derived = {name: _derivations(own) for name, own in record.derived.items()}
    except ValueError as error:
        raise DamageError(f"{manifest.folder.name}/{MANIFEST} is damaged: {error}") from None
    return Lineage(derived, record.step, record.selected, record.complete)


def _derivations(channels: Mapping[str, Json]) -> dict[str, Derivation]:
    return {
        channel: _changes({option: typed(it, _trace_of(option).stored) for option, it in own.items()})
        for channel, own in channels.items()
    }


def with_records(dataset: Dataset, lineage: Lineage) -> Dataset:
    """With `lineage` in its variables' attributes, in place of the one that they came with."""
    derived, variables = lineage.stored().derived, dict(dataset.variables)
    for name, variable in dataset.variables.items():
        if name in derived:
            record = json.dumps(plain(_AttributeRecord(derived[name], lineage.step)))
            variables[name] = variable.with_attrs({RECORD_ATTR: record})
        elif RECORD_ATTR in variable.attrs:
            variables[name] = variable.without_attrs(RECORD_ATTR)
    return replace(dataset, variables=variables)


def _with_recorded(lineage: Lineage, dataset: Dataset) -> Lineage:
    derived, step = dict(lineage.derived), lineage.step
    for name in (name for name, it in dataset.variables.items() if RECORD_ATTR in it.attrs):
        with suppress(ValueError):
            record = from_json(dataset.variables[name].text(RECORD_ATTR), _AttributeRecord)
            derived[name], step = _derivations(record.channels), step or record.step
    return replace(lineage, derived=derived, step=step)


def _passes_for(name: str, first: Dataset, ours: Lineage, other: Dataset, theirs: Lineage) -> bool:
    """Whether a NetCDF file without a record, as 0.1.0 wrote them, shows all that one with a record does."""
    here, there = first.variables[name], other.variables[name]
    return (
        RECORD_ATTR in here.attrs
        and RECORD_ATTR not in there.attrs
        and not any(isinstance(it, Tree) for it in other.files)
        and all(_trace_of(it).passes(here, there) for it in _differing(ours.of(name), theirs.of(name)))
    )


def inherited(datasets: Sequence[Dataset], renames: Mapping[str, str]) -> Lineage:
    """The lineage of the datasets together, which have been through `renames`. They must agree."""
    lineages = [_lineage_of(dataset, renames) for dataset in datasets]
    derived = {name: own for it in lineages for name, own in it.derived.items()}
    for name in derived:
        holders = [pair for pair in zip(datasets, lineages, strict=True) if name in pair[0].variables]
        first, ours = max(holders, key=lambda pair: (name in pair[1].derived, pair[1].step > 0))
        for other, theirs in holders:
            found = difference(first, ours, other, theirs, [name])
            if found and not _passes_for(name, first, ours, other, theirs):
                raise GridtoolError(
                    f"{found[0]} was converted with {found[1]} in {first.name}, and with {found[2]} in "
                    f"{other.name}, so they cannot be joined; convert both alike, or pass --drop {name}"
                )
    step = next((it.step for it in lineages if it.step), 0)
    return Lineage(derived, step).with_selected(span for it in lineages for span in it.selected)


def difference(
    a: Dataset, ours: Lineage, b: Dataset, theirs: Lineage, names: Iterable[str]
) -> tuple[str, str, str] | None:
    """A variable or channel that two datasets derived differently, and how each did."""
    for name in (it for it in names if it in a.variables and it in b.variables):
        listed = [*ours.derived.get(name, ()), *theirs.derived.get(name, ())]
        shared = set(channels_of(b, name)) if listed else set()
        for channel in [it for it in channels_of(a, name) if it in shared] or listed if listed else ():
            here, there, label = ours.of(name, channel), theirs.of(name, channel), channel or name
            options = _differing(here, there)
            if options and not all(name in roles.fields(it) for it in (a, b)):
                options = [it for it in options if not _trace_of(it).spares_coordinates]
            if options:
                had, has = (" and ".join(_spelled(own, it, label) for it in options) for own in (here, there))
                return label, had, has
            steps = ours.step, theirs.step
            if all(steps) and not is_same_step(*steps) and any(_trace_of(it).spans_steps for it in here):
                had, has = (f"steps of {timedelta(microseconds=it)}" for it in steps)
                return label, had, has
    return None


def is_same_step(a: int, b: int) -> bool:
    """Clocks jitter, and months are uneven."""
    return abs(a - b) <= 0.11 * max(a, b)


def _lineage_of(dataset: Dataset, renames: Mapping[str, str]) -> Lineage:
    folder = next((it for it in dataset.files if isinstance(it, Tree)), None)
    manifest = Manifest.read(folder) if folder else None
    if manifest is None:
        return _with_recorded(_implied(dataset, Recipe()), dataset)
    new = partial(new_path, renames)
    # Where a variable takes the name of one that is dropped, the renamed one comes last and counts.
    stored = sorted(manifest.grid.dataset.variables, key=lambda name: new(name) != name)
    old = {new(name): name for name in stored if new(name) in dataset.variables}
    variables = {old.get(name, name): it for name, it in dataset.variables.items()}
    lineage = stored_lineage(manifest, replace(dataset, variables=variables))
    derived = {name: lineage.derived[it] for name, it in old.items() if it in lineage.derived}
    return replace(lineage, derived=derived)


def _implied(dataset: Dataset, recipe: Recipe) -> Lineage:
    """What the attributes of a dataset, and the options that made it, say of its values."""
    lineage, traces = Lineage(), _traces()
    for option, trace in traces.items():
        for name, variable in dataset.variables.items():
            if trace.shown and (shown := trace.shown(variable)):
                lineage = lineage.then([name], **{option: shown})
    if not (given := {option: recipe.given[option] for option in traces if option in recipe.given}):
        return lineage
    by_name = {option: it for option, it in given.items() if isinstance(it, dict)}
    fields = roles.fields(dataset)
    channels = channels_of(dataset, STACK) if recipe.stack and STACK in dataset.variables else []
    named = {base_name(it) for it in chain(recipe.stack, *by_name.values())}
    is_level = re.compile(r"_?[-\d.]*").fullmatch
    stacked = list(dict.fromkeys(variable_of_channel(it, named, is_level) for it in channels))
    for option, values in by_name.items():
        unshown = [] if traces[option].shown else [it for it in fields if it != STACK or not channels]
        for pattern, value in values.items():
            names = {*names_matching(pattern, unshown), *names_matching(base_name(pattern), stacked)}
            lineage = lineage.then(names, **{option: traces[option].of(value)})
    lineage = lineage.stacked(dataset, stacked) if channels else lineage
    return lineage.then(fields, **{option: it for option, it in given.items() if option not in by_name})


def variable_of_channel(
    channel: str, names: Collection[str], is_level: Callable[[str], object] = lambda text: True
) -> str:
    """A channel is named by its variable and then its level."""
    ends = range(len(channel), -1, -1)
    return next((channel[:at] for at in ends if channel[:at] in names and is_level(channel[at:])), channel)
