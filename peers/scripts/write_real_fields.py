"""FOLDER FIELDS STEPS: the whole fields of a folder of GRIB files, as float32 NetCDF with shuffle and zlib 1.

FIELDS has each once. STEPS has a day of four on the commonest grid, turned a little further at each step.
"""

import lzma
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryFile

import eccodes
import netCDF4
import numpy as np

FEWEST_POINTS, MOST_FROM_A_FILE, STEPS, MISSING = 250_000, 4, 24, 1e30


def fields_in(path):
    """Constant fields are left out, since they would flatter any codec."""
    with TemporaryFile() as file:
        file.write(lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes())
        file.seek(0)
        while message := eccodes.codes_grib_new_from_file(file):
            points = eccodes.codes_get(message, "numberOfDataPoints")
            if points >= FEWEST_POINTS and eccodes.codes_is_defined(message, "Nj"):
                eccodes.codes_set(message, "missingValue", MISSING)
                values, rows = eccodes.codes_get_values(message), eccodes.codes_get(message, "Nj")
                values[values == MISSING] = np.nan
                if points % rows == 0 and len(np.unique(values)) > 2:
                    yield values.astype("f4").reshape(rows, -1)
            eccodes.codes_release(message)


def write(path, fields, steps):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", steps)
        time = file.createVariable("time", "i4", ("time",))
        time.units, time[:] = "hours since 2020-01-01", np.arange(steps)
        for number, field in enumerate(fields):
            dims = {f"{axis}{length}": length for axis, length in zip("yx", field.shape, strict=True)}
            for dim in dims.keys() - file.dimensions.keys():
                file.createDimension(dim, dims[dim])
            storage = {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": (1, *field.shape)}
            variable = file.createVariable(f"field{number}", "f4", ("time", *dims), **storage)
            for step in range(steps):
                variable[step] = np.roll(field, 7 * step, axis=1)


folder, fields_path, steps_path = map(Path, sys.argv[1:])
by_file = []
for path in sorted(it for it in folder.rglob("*") if it.is_file() and it.suffix != ".gz"):
    if found := [field for _, field in zip(range(MOST_FROM_A_FILE), fields_in(path), strict=False)]:
        by_file.append(found)
if not by_file:
    sys.exit(f"{folder} has no GRIB field of {FEWEST_POINTS:,} points or more")
fields = [field for found in by_file for field in found]
print(f"\n{len(fields)} whole fields from {len(by_file)} files")
write(fields_path, fields, 1)
((shape, _),) = Counter(field.shape for field in fields).most_common(1)
in_turn = [found[n] for n in range(MOST_FROM_A_FILE) for found in by_file if n < len(found)]
write(steps_path, [field for field in in_turn if field.shape == shape][:4], STEPS)
