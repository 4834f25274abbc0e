import argparse
import compileall
import os
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

from peers import suites
from peers.harness import Harness


def main():
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser("python -m peers", description="Time gridtool beside its peers.")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--dir", type=Path, default="build/peers", help="where inputs are kept")
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(known):
        parser.error(f"no suite is named {min(unknown)}; choose from {', '.join(known)}")

    # Without bytecode, importing xarray takes seconds, which would flatter gridtool.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    compileall.compile_dir(Path(__file__).parents[1] / "gridtool", quiet=1)
    sys.stdout.reconfigure(line_buffering=True)
    harness = Harness(options.dir.resolve(), options.repeat)
    targets = [
        target
        for name in options.suites or known
        for target in import_module(f"{suites.__name__}.{name}").run(harness)
    ]
    print(f"\n{harness.describe()}\n", *targets, sep="\n")
    return 0 if all(target.met for target in targets) else 1


sys.exit(main())
