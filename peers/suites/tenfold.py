"""Ten times the input under the same memory cap: memory must not grow, and time only in proportion."""

import shutil

from gridtool.sizes import format_size
from peers.harness import Target, script
from peers.inputs import TENFOLD, era5_like, tenfold
from peers.suites.capped import CAP_MB, convert_under_cap

INPUT_BYTES = 8e9
STORE_AND_SPILL_BYTES = 14e9


def run(harness):
    small, store = era5_like(harness), harness.folder / "converted.zarr"
    needed = STORE_AND_SPILL_BYTES + (0 if (harness.folder / TENFOLD).exists() else INPUT_BYTES)
    if shutil.disk_usage(harness.folder).free < needed:
        print(f"\nSkipped ten times the input: it needs {format_size(int(needed))} free in {harness.folder}")
        return

    def measure(title, source, row_stride):
        return harness.race(
            f"{title} to series in {CAP_MB} MB",
            {"gridtool": convert_under_cap(source, store)},
            inputs=[source],
            output=store,
            check=[*script("check_store.py"), source, store, str(row_stride)],
        )["gridtool"]

    large = tenfold(harness)
    once, ten_times = measure("1.6 GB", small, 1), measure("16 GB", large, 60)
    yield Target("Ten times the input: peak memory", ten_times.peak_rss_bytes / 1e6, " MB", at_most=CAP_MB)
    yield Target("Ten times the input: time", ten_times.seconds / once.seconds, "x", at_most=13)
