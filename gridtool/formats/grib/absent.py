"""Tell of the fields that the others imply, but that no message holds."""

import numpy as np

from gridtool.formats.grib.array import FieldArray
from gridtool.formats.together import Request
from gridtool.model.dataset import Dataset, base_name, listing


def absence_notes(dataset: Dataset, request: Request) -> list[str]:
    """Only the fields that will be kept count."""
    gaps = {
        name: is_absent
        for name, it in dataset.variables.items()
        if isinstance(it.data, FieldArray) and (is_absent := it.data.table["length"] == 0).any()
    }
    kept = request.kept_positions(dataset) if gaps else {}
    counts, example = {}, ""
    for name, is_absent in gaps.items():
        dims = dataset.variables[name].dims[: is_absent.ndim]
        positions = [kept[it].read() if it in kept else np.arange(dataset.dims[it]) for it in dims]
        if (chosen := is_absent[np.ix_(*positions)]).any():
            counts[name] = int(chosen.sum())
            if not example:
                first = zip(dims, positions, np.unravel_index(chosen.argmax(), chosen.shape), strict=True)
                example = f"{name} at " + ", ".join(_label(dataset, dim, own[at]) for dim, own, at in first)
    lacking = f"{sum(counts.values()):,} field(s) of {listing(counts, 6)}"
    return [f"no message has {lacking}, such as {example}; absent fields are NaN"] if counts else []


def _label(dataset: Dataset, dim: str, at: int) -> str:
    name, value = base_name(dim), dataset.variables[dim].data.read()[at]
    return f"{name}={value.astype('M8[s]')}" if name == "time" else f"{name}={value:g}"
