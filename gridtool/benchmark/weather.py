"""A synthetic NetCDF file that costs what ERA5 costs to store and decode.

White noise does not compress and a formula compresses to nothing; either hides the cost of a codec.
These fields have a power-law spectrum, drift with time, and are quantised as GRIB quantises them.
"""

import math
import zlib
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridtool.model.arrays import Values
from gridtool.runtime.threads import Progress, thread_map

# Grid points around the equator, from a quarter of a degree to thirty degrees.
_WIDTHS = (1440, 720, 360, 180, 120, 72, 36, 12)
_STEPS_A_DAY = 24


class _Quantity(NamedTuple):
    name: str
    long_name: str
    units: str
    at_equator: float
    at_poles: float
    deviation: float
    slope: float  # power falls as wavenumber ** -slope, so a steeper slope is a smoother field


_QUANTITIES = (
    _Quantity("t2m", "2 metre temperature", "K", 300, 250, 5, 2.4),
    _Quantity("msl", "Mean sea level pressure", "Pa", 101300, 100400, 1000, 3.6),
    _Quantity("u10", "10 metre U wind component", "m s**-1", -3, 3, 5, 2.4),
    _Quantity("v10", "10 metre V wind component", "m s**-1", 0, 0, 4.5, 2.4),
)


def grid_shape(value_bytes: int) -> tuple[int, int, int]:
    """Steps, rows and columns of the finest grid on which a day of hourly steps fits in `value_bytes`."""
    for columns in _WIDTHS:
        rows = columns // 2 + 1
        steps = value_bytes // (len(_QUANTITIES) * rows * columns * 4)
        if steps >= _STEPS_A_DAY:
            break
    return max(steps, 1), rows, columns


def write_grid(
    path: Path, shape: tuple[int, int, int], seed: int = 0, progress: Progress | None = None
) -> None:
    import h5py

    _write_header(path, shape, seed)
    steps, rows, columns = shape
    fields = {
        quantity.name: _Field(quantity, rows, columns, np.random.default_rng([seed, number]))
        for number, quantity in enumerate(_QUANTITIES)
    }

    # HDF5 would run these filters on one thread. This is zlib itself, so the chunks are the ones it writes.
    def encode(chunk: tuple[int, str]) -> tuple[int, str, bytes]:
        step, name = chunk
        shuffled = _quantise(fields[name].at(step)).view(np.uint8).reshape(-1, 4).T.tobytes()
        return step, name, zlib.compress(shuffled, 1)

    with h5py.File(path, "r+") as file:
        for step, name, encoded in thread_map(encode, product(range(steps), fields)):
            file[name].id.write_direct_chunk((step, 0, 0), encoded)
            if progress:
                progress(step + 1, steps)


def _write_header(path: Path, shape: tuple[int, int, int], seed: int) -> None:
    import netCDF4

    steps, rows, columns = shape
    axes: dict[str, tuple[Values, str]] = {
        "time": (np.arange(steps, dtype=np.int32), "hours since 2020-01-01 00:00:00"),
        "latitude": (np.linspace(90, -90, rows), "degrees_north"),
        "longitude": (np.linspace(0, 360, columns, endpoint=False), "degrees_east"),
    }
    storage: Any = {"compression": "zlib", "complevel": 1, "shuffle": True, "chunksizes": (1, rows, columns)}
    with netCDF4.Dataset(path, "w") as file:
        file.Conventions = "CF-1.8"
        file.title = "Synthetic ERA5-like fields, not real weather"
        file.source = f"gridtool sample, seed {seed}"
        for name, (values, units) in axes.items():
            file.createDimension(name, len(values))
            axis = file.createVariable(name, values.dtype, (name,))
            axis.setncatts({"standard_name": name, "units": units})
            axis[:] = values
        for quantity in _QUANTITIES:
            variable = file.createVariable(quantity.name, "f4", tuple(axes), fill_value=np.nan, **storage)
            variable.setncatts({"long_name": quantity.long_name, "units": quantity.units})


class _Field:
    """A climate that depends on latitude, plus random waves that travel east, each at its own speed."""

    def __init__(self, quantity: _Quantity, rows: int, columns: int, random: np.random.Generator) -> None:
        self._rows = rows
        # Waves repeat beyond the last row, so that the poles differ and the transform has an easy length.
        self._period = (columns * 2 // 3, columns)
        across = np.fft.rfftfreq(columns, 1 / columns)
        down = np.fft.fftfreq(self._period[0], 1 / columns)[:, None]
        # The spectrum levels off below wavenumber 5, the size of weather systems.
        amplitude = (across**2 + down**2 + 5**2) ** (-(quantity.slope + 1) / 4)
        amplitude *= quantity.deviation / math.sqrt(2 * np.sum(amplitude**2))
        self._amplitude = amplitude.astype(np.float32)
        self._phase = random.uniform(0, 2 * np.pi, amplitude.shape).astype(np.float32)
        degrees_a_step = random.normal(0.4, 0.15, amplitude.shape)
        self._speed = np.radians(degrees_a_step * across).astype(np.float32)
        poleward = np.sin(np.radians(np.linspace(90, -90, rows)))[:, None] ** 2
        self._climate = quantity.at_equator + (quantity.at_poles - quantity.at_equator) * poleward

    def at(self, step: int) -> NDArray[np.float64]:
        phase = self._phase - self._speed * step
        spectrum = self._amplitude * (np.cos(phase) + 1j * np.sin(phase))
        waves = np.fft.irfft2(spectrum, self._period, norm="forward")
        return np.asarray(self._climate + waves[: self._rows])


def _quantise(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """GRIB's simple packing, decoded again: a reference plus a 16-bit multiple of a power of two."""
    reference = float(np.float32(values.min()))
    unit = 2.0 ** math.ceil(math.log2((values.max() - reference) / 0xFFFF))
    return np.asarray(reference + np.rint((values - reference) / unit) * unit, dtype=np.float32)
