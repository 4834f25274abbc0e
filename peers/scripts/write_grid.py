"""write_grid.py DEST STEPS: the grid of `gridtool sample` at 721 x 1440, without the text files."""

import sys
from pathlib import Path

from gridtool.benchmark.weather import write_grid

dest, steps = sys.argv[1:]
write_grid(Path(dest), (int(steps), 721, 1440))
