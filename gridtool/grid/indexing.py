"""From a NumPy index to the positions it wants along each axis."""

import operator
from typing import Any

from gridtool.model.boxes import Shape


def basic_positions(key: Any, shape: Shape) -> tuple[list[range], Shape]:
    """The positions along each axis, and the shape of the result, in which integers have dropped theirs."""
    items = list(key) if isinstance(key, tuple) else [key]
    if Ellipsis in items:
        at = items.index(Ellipsis)
        items[at : at + 1] = [slice(None)] * (len(shape) - len(items) + 1)
    if len(items) > len(shape):
        raise IndexError(f"too many indices: the variable has {len(shape)} dimensions")
    items += [slice(None)] * (len(shape) - len(items))
    positions, result = [], []
    for axis, (item, length) in enumerate(zip(items, shape, strict=True)):
        if isinstance(item, slice):
            positions.append(range(length)[item])
            result.append(len(positions[-1]))
        elif -length <= (at := operator.index(item)) < length:
            positions.append(range(at % length, at % length + 1))
        else:
            raise IndexError(f"index {at} is out of bounds for axis {axis} with size {length}")
    return positions, tuple(result)
