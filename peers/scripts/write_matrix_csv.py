"""Write ROWS x 50 seeded normal numbers, to four decimals, as CSV."""

import sys

import numpy as np
import polars as pl

path, rows = sys.argv[1], int(sys.argv[2])
values = np.random.default_rng(0).standard_normal((rows, 50))
pl.DataFrame(values, [f"c{n}" for n in range(50)]).write_csv(path, float_precision=4)
