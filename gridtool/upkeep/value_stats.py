"""`info --stats`: the minimum, mean, maximum and share missing of each variable or channel."""

import math

import numpy as np

from gridtool.model import roles
from gridtool.model.dataset import CHANNEL, STACK, Dataset
from gridtool.runtime.threads import Progress
from gridtool.store.typed import Json
from gridtool.upkeep.axes import channels, number
from gridtool.upkeep.summaries import summarize


def value_stats(
    dataset: Dataset, workers: int | None, cap_bytes: int | None, progress: Progress | None
) -> list[Json]:
    labels, variables = channels(dataset), dataset.variables
    skipped = {*roles.coordinates(dataset), *(roles.summaries(dataset) if labels else ())}
    names = [
        name
        for name, it in variables.items()
        if name not in skipped and it.dtype.kind in "iuf" and not roles.has_dates(it)
        if it.dims or "grid_mapping_name" not in it.attrs
    ]
    kept = {name: (CHANNEL,) if labels and name == STACK else () for name in names}
    nothing = {"min": None, "mean": None, "max": None, "cells": 0, "missing": 0, "missing_share": None}
    rows: dict[tuple[str, int], Json] = {
        (name, n): {"variable": name, "channel": label, "units": _units(dataset, name, label, n), **nothing}
        for name in names
        for n, label in (enumerate(labels) if kept[name] else [(0, None)])
    }
    for it in summarize(dataset, kept, workers, cap_bytes, progress):
        columns = map(np.ravel, (it.minimum, it.maximum, it.sum, it.missing))
        start = it.box[0].start if it.box else 0
        for n, (low, high, total, missing) in enumerate(zip(*columns, strict=True), start):
            mean = total / (it.cells - missing) if missing < it.cells else math.nan
            found = {"min": low, "mean": np.float64(mean), "max": high, "missing": missing}
            rows[it.name, n] |= {key: number(value) for key, value in found.items()}
            rows[it.name, n] |= {"cells": it.cells, "missing_share": int(missing) / it.cells}
    return list(rows.values())


def _units(dataset: Dataset, name: str, channel: str | None, at: int) -> str:
    own = dataset.variables.get("channel_units")
    return (
        str(own.data.read((slice(at, at + 1),))[0])
        if channel and own
        else dataset.variables[name].text("units")
    )
