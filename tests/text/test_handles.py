"""More files than the process may hold open."""

import subprocess
import sys

SCRIPT = """
import resource, gridtool
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
texts = [gridtool.open_text("*.csv") for _ in range(6)]
assert all(text.take(range(50)) == [f"{n},1" for n in range(50)] for text in texts)
gridtool.convert("*.csv", "all.raw")
import numpy
assert numpy.load("all.raw/a.npy").tolist() == list(range(50))
"""


def test_datasets_and_tables_share_the_allowance(tmp_path):
    for number in range(50):
        (tmp_path / f"{number}.csv").write_text(f"a,b\n{number},1\n")
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True)
