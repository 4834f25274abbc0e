"""`verify --require`: hold a dataset's times and values to bounds. What cannot be judged never passes."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from gridtool.io.source import Location
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset, base_name, listing
from gridtool.recipe.choose import names_matching
from gridtool.recipe.join.axis import joining_dim, with_dim
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.sources import open_sources
from gridtool.runtime.threads import Progress
from gridtool.store.problems import Problem
from gridtool.store.typed import Json
from gridtool.upkeep import axes
from gridtool.upkeep.requirements import Requirement
from gridtool.upkeep.step_text import at_step
from gridtool.upkeep.summaries import Summary, summarize, summary_dims
from gridtool.upkeep.time_gates import judge_times


@dataclass
class _Gate:
    """A requirement on one variable or channel, and what the pass has found so far."""

    requirement: Requirement
    name: str
    label: str
    channel: int | None = None
    has_values: bool = False
    failed_steps: int = 0
    first: tuple[tuple[tuple[str, int], ...], str] | None = None  # the step, and what is wrong there

    def observe(self, summary: Summary) -> None:
        spans = dict(zip(summary.dims, summary.box, strict=True))
        low, high, missing = summary.minimum, summary.maximum, summary.missing
        if self.channel is not None:
            if not (span := spans.pop(CHANNEL)).start <= self.channel < span.stop:
                return
            where = self.channel - span.start, summary.dims.index(CHANNEL)
            low, high, missing = (np.asarray(it.take(*where)) for it in (low, high, missing))
        rule = self.requirement
        self.has_values |= rule.kind == "missing" or bool((missing < summary.cells).any())
        if rule.kind == "missing":
            fails: Values = missing > math.floor(rule.limit * (summary.cells if rule.is_share else 1))
        else:
            with np.errstate(over="ignore"):  # in the values' own precision, float32 0.1 is within ..0.1
                least, most = np.array([rule.low, rule.high], low.dtype if low.dtype.kind == "f" else float)
            is_low = (low < least) | (low == -np.inf)
            fails = is_low | (high > most) | (high == np.inf)
        if not fails.any():
            return
        self.failed_steps += int(np.count_nonzero(fails))
        at = np.unravel_index(fails.argmax(), fails.shape)
        if rule.kind == "missing":
            share = 100 * missing[at] / summary.cells
            what = f"lacks {missing[at]:,} of {summary.cells:,} values ({share:.3g}%)"
        else:
            what = f"is {low[at] if is_low[at] else high[at]!s}"
        step = tuple((dim, span.start + int(n)) for (dim, span), n in zip(spans.items(), at, strict=True))
        self.first = min(self.first or (step, what), (step, what))

    def problem(self, dataset: Dataset) -> Problem:
        assert self.first
        step, what = self.first
        more = f"; {self.failed_steps:,} steps fail" * (self.failed_steps > 1)
        region = {base_name(dim): [at, at + 1] for dim, at in step}
        message = f"{self.label} {what}{at_step(dataset, step)}{more} ({self.requirement.text})"
        return Problem(message, variable=self.label, region=region)


def check_requirements(
    places: Sequence[Location],
    requirements: Sequence[Requirement],
    given: Json,
    decodes_all: bool,
    cap_bytes: int | None,
    workers: int | None,
    progress: Progress | None,
) -> list[Problem]:
    """With `decodes_all`, the same pass shows that the other variables can be read."""
    recipe = Recipe(given)
    with closing(open_sources(places, recipe, workers)) as dataset:
        dim = joining_dim([dataset], recipe.concat_dim)
        dataset = with_dim([dataset], dim)[0] if dim else dataset
        gates = [
            gate for it in requirements if it.kind in ("missing", "range") for gate in _gates(it, dataset)
        ]
        on_times = [it for it in requirements if it.kind in ("no-gaps", "age")]
        problems = [problem for it in on_times for problem in judge_times(it, dataset, dim)]
        kept: dict[str, tuple[str, ...] | None] = dict.fromkeys(dataset.variables if decodes_all else ())
        by_name: dict[str, list[_Gate]] = {}
        for gate in gates:
            by_name.setdefault(gate.name, []).append(gate)
        kept |= summary_dims(dataset, by_name)
        for summary in summarize(dataset, kept, workers, cap_bytes, progress):
            for gate in by_name[summary.name]:
                gate.observe(summary)
        problems += [gate.problem(dataset) for gate in gates if gate.first]
        if not problems and (empty := next((it for it in gates if not it.has_values), None)):
            raise empty.requirement.refusal(f"{empty.label} has no values in {dataset.name}")
        return problems


def _gates(requirement: Requirement, dataset: Dataset) -> list[_Gate]:
    channels, fields = axes.channels(dataset), roles.fields(dataset)
    if pattern := requirement.variable:
        names = names_matching(pattern, [*dataset.variables, *dataset.unreadable])
        chosen = channels if STACK in names else names_matching(pattern, channels)
    else:
        names, chosen = fields, channels
    numeric = [it for it in names if it in dataset.variables and dataset.variables[it].dtype.kind in "iuf"]
    gates = [_Gate(requirement, name, name) for name in numeric if name != STACK or not channels]
    gates += [_Gate(requirement, STACK, it, n) for n, it in enumerate(channels) if it in chosen]
    if unreadable := [it for it in names if it in dataset.unreadable]:
        raise requirement.refusal(f"{listing(unreadable)} of {dataset.name} cannot be read")
    if not gates:
        lack = f"no numeric variable {pattern}; it has {listing([*fields, *channels])}"
        raise requirement.refusal(f"{dataset.name} has {lack if pattern else 'no numeric variables'}")
    return gates
