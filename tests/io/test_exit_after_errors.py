"""HDF5's exit handler runs after Python has ended, so it must find nothing of Python's to free."""

import subprocess
import sys
import zipfile

from tests.support import write_netcdf

_KEEP_THE_ERROR = """
import gc, sys, gridtool
try:
    gridtool.open_grid(sys.argv[1])
except gridtool.GridtoolError as error:
    print(error)
    error.cycle = error
    gc.freeze()
"""


def test_a_process_ends_well_with_the_error_of_a_failed_open_alive(tmp_path):
    data = write_netcdf(tmp_path / "in.nc", {"v": ("x", [1.0, 2.0])}).read_bytes()
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("cut.nc", data[: len(data) // 2])
    command = [sys.executable, "-c", _KEEP_THE_ERROR, tmp_path / "in.zip"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert "truncated or damaged" in done.stdout
