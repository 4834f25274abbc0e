"""What `--fill-missing` takes from another split, so that nothing is learnt from the table at hand."""

import math
from collections.abc import Iterator

import numpy as np

from gridtool.formats.table.arrays import middle_values
from gridtool.formats.table.inference import TIME_UNITS
from gridtool.formats.table.labels import by_column, labels_in
from gridtool.formats.table.options import ROW, Fill
from gridtool.model.arrays import Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset
from gridtool.model.packing import missing_values
from gridtool.recipe.lineage import channels_of, inherited
from gridtool.sizes import MiB

_STACK_BYTES_AT_ONCE = 256 * MiB


def fills_in(table: Dataset) -> dict[str, Fill]:
    """For each column that has a finite median or labels, and holds its values as they were written."""
    lineage, labels, fills = inherited([table], {}), labels_in(table), dict[str, Fill]()
    for name, channel, units, values in _columns(table):
        if not len(values) or lineage.of(name, channel).keys() - {"keepbits"}:
            continue
        column = channel or name
        own = None if channel else labels.get(table.variables[name].text("labels"))
        if own := own or by_column(labels, [column]).get(column):
            fills[column] = own[int(np.bincount(values.astype(np.int64)).argmax())]
        elif isinstance(median := _median(values, units), str) or math.isfinite(median):
            fills[column] = median
    return fills


def _columns(table: Dataset) -> Iterator[tuple[str, str, str, Values]]:
    """The variable, the channel, the units and the values that are not missing."""
    for name, variable in table.variables.items():
        if variable.dims == (ROW,) and variable.dtype.kind in "iuf":
            values = variable.data.read()
            is_present = (values == values) & ~np.isin(values, [*missing_values(variable, variable.dtype)])
            yield name, "", variable.text("units"), values[is_present]
        elif (name, variable.dims) == (STACK, (ROW, CHANNEL)) and variable.nbytes:
            channels, units = channels_of(table, name), table.variables["channel_units"].data.read()
            width = max(1, _STACK_BYTES_AT_ONCE * len(channels) // variable.nbytes)
            for first in range(0, len(channels), width):
                box = slice(0, table.dims[ROW]), slice(first, min(first + width, len(channels)))
                for number, values in enumerate(variable.data.read(box).T, first):
                    yield name, channels[number], units[number], values[values == values]


def _median(values: Values, units: str) -> Fill:
    wide = values.astype(f"{values.dtype.kind}8")
    low, high = middle_values(lambda: iter([wide])) or (0, 0)
    unit, _, epoch = units.partition(" since ")
    if epoch and unit in TIME_UNITS:
        return str(np.datetime64(epoch, "us") + np.timedelta64(int(low) * TIME_UNITS[unit], "us"))
    return low if low == high or epoch or max(-low, high) > 2**53 else low / 2 + high / 2
