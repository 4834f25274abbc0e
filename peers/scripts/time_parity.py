"""Prints JSON: seconds for verify, protect and pyeclib alone, and the bytes that a single repair reads."""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median

from pyeclib.ec_iface import ECDriver

from gridtool import protect, verify

store, repeat = Path(sys.argv[1]), int(sys.argv[2])
parity = store.with_name(f"{store.name}.parity")
files = sorted(store.glob("*.npy"), key=os.path.getsize)
STRIPE_BYTES = 20 << 17


def pyeclib_on_files():
    """The same code and stripe size, with nothing checked or written."""
    driver = ECDriver(k=20, m=3, ec_type="isa_l_rs_cauchy")
    for path in files:
        with path.open("rb", buffering=0) as file:
            while stripe := file.read(STRIPE_BYTES):
                driver.encode(stripe)


def pyeclib_in_cache():
    """One stripe over and over, so that it never leaves the processor's cache."""
    driver, stripe = ECDriver(k=20, m=3, ec_type="isa_l_rs_cauchy"), os.urandom(STRIPE_BYTES)
    for _ in range(sum(map(os.path.getsize, files)) // STRIPE_BYTES):
        driver.encode(stripe)


def seconds(function):
    parity.unlink(missing_ok=True)
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def single_repair(code):
    protect(store, code=code)
    with files[-1].open("r+b") as file:
        byte = os.pread(file.fileno(), 1, 5_000_000)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), 5_000_000)
    result = verify(store, repair=True)
    assert result.ok and result.repaired
    return result.repair_read_bytes


methods = {
    "verify": lambda: verify(store),
    "pyeclib on the files": pyeclib_on_files,
    "pyeclib on one stripe": pyeclib_in_cache,
    "protect": lambda: protect(store),
}
verify(store)
bytes(16 << 20)  # as in protect: glibc then reuses pyeclib's buffers, which makes it several times faster
turns = [{name: seconds(method) for name, method in methods.items()} for _ in range(repeat)]
medians = {name: median(turn[name] for turn in turns) for name in methods}
read = {code: single_repair(code) for code in ("rs", "lrc")}
print(json.dumps({"bytes": sum(map(os.path.getsize, files)), "seconds": medians, "read": read}))
