"""CSV to a float32 matrix in DEST/data.npy with pandas or polars, or a check of one against pandas."""

import sys
from pathlib import Path

import numpy as np

source, dest, way = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
if way == "polars":
    import polars as pl

    matrix = pl.read_csv(source, schema_overrides=[pl.Float32] * 50).to_numpy(order="c")
else:
    import pandas as pd

    matrix = pd.read_csv(source, dtype=None if way == "inferred" else np.float32).to_numpy(np.float32)
if way == "check":
    np.testing.assert_array_equal(np.load(dest / "data.npy"), matrix, strict=True)
else:
    dest.mkdir(parents=True)
    np.save(dest / "data.npy", np.ascontiguousarray(matrix))
