"""Whether every method delivered the same values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridtool.benchmark.trial import Remote
from gridtool.benchmark.workloads import Reads

_BLOCK_VALUES = 1 << 18


class Referee:
    """Holds the values of the first sample it judges, the baseline's, and compares the rest with them."""

    def __init__(self, source: Path, reads: Reads) -> None:
        import netCDF4

        self._names = [field.name for _, field in reads.parts()]
        with netCDF4.Dataset(source) as dataset:
            self._encodings = {name: (dataset[name].dtype, vars(dataset[name])) for name in self._names}
        self._expected: list[NDArray[Any]] = []
        self._verdicts: dict[str, str | None] = {}

    def judge(self, digest: str, trial: Remote) -> str | None:
        """What is wrong with the trial's last values, if anything. Only an unseen digest costs a transfer."""
        if digest not in self._verdicts:
            values = trial("values")
            self._verdicts[digest] = self._compare(values) if self._expected else None
            self._expected = self._expected or values
        return self._verdicts[digest]

    def _compare(self, values: list[NDArray[Any]]) -> str | None:
        for name, delivered, expected in zip(self._names, values, self._expected, strict=True):
            if wrong := count_differences(delivered, expected, *self._encodings[name]):
                return f"{wrong} of {expected.size} values of {name} differ"
        return None


def count_differences(
    values: NDArray[Any], expected: NDArray[Any], stored_dtype: np.dtype[Any], attrs: Mapping[str, Any]
) -> int:
    """Cells of a variable in which `values` differs from xarray's `expected` by more than it may.

    Packed values may differ by rounding, and netCDF's default fill, which xarray keeps, may be NaN.
    Everything else must be equal.
    """
    import netCDF4

    if values.dtype.kind != "f":
        return int(np.count_nonzero(values != expected))
    scale, offset = (
        float(np.ravel(attrs.get(*pair))[0]) for pair in (("scale_factor", 1), ("add_offset", 0))
    )
    rounding = 0 if (scale, offset) == (1, 0) else 2 * float(np.finfo(np.float32).eps)
    default_fill = values.dtype.type(float(netCDF4.default_fillvals[stored_dtype.str[1:]]) * scale + offset)

    def close(left: Any, right: Any) -> Any:
        return np.isclose(left, right, rtol=rounding, atol=2 * rounding * abs(offset), equal_nan=True)

    def differing(left: NDArray[Any], right: NDArray[Any]) -> int:
        return int(np.count_nonzero(~(close(left, right) | np.isnan(left) & close(right, default_fill))))

    cuts = range(_BLOCK_VALUES, values.size, _BLOCK_VALUES)
    return sum(map(differing, np.split(values.ravel(), cuts), np.split(expected.ravel(), cuts)))
