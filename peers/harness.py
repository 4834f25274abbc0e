"""What the suites share: installing peers, making inputs, timing whole processes, and judging targets.

This process imports nothing heavy, because on Linux a child's peak memory starts from its parent's.
"""

import os
import platform
import shutil
import subprocess
import sys
import time
import venv
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile

from gridtool.runtime.machine import usable_cores
from gridtool.sizes import format_size

GRIDTOOL = Path(sys.executable).with_name("gridtool")


def script(name, python=sys.executable):
    """The command that runs a file in `peers/scripts`."""
    return [python, Path(__file__).with_name("scripts") / name]


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_rss_bytes: int
    output_bytes: int


@dataclass(frozen=True)
class Target:
    label: str
    measured: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self):
        return self.measured >= self.at_least if self.at_most is None else self.measured <= self.at_most

    def __str__(self):
        goal = f">= {self.at_least}" if self.at_most is None else f"<= {self.at_most}"
        verdict = "met" if self.met else "MISSED"
        return f"{self.label:<48}{self.measured:>10.2f}{self.unit:<4}{goal + self.unit:<11} {verdict}"


class Harness:
    def __init__(self, folder, repeat):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.repeat = repeat
        self._packages = {"gridtool", "xarray", "zarr"}
        self._environments = {}

    def describe(self):
        versions = ", ".join(
            f"{name} {metadata.version(name.partition('[')[0])}" for name in sorted(self._packages)
        )
        machine = f"{usable_cores()} cores, {platform.machine()}, Python {platform.python_version()}"
        return "\n".join([machine, versions, *self._environments.values()])

    def install(self, *packages, optional=False):
        """Add packages to this environment. Returns False if they are `optional` and did not install."""
        wheels_only = ["--only-binary", ":all:"] if optional else []
        if _pip_install(sys.executable, *wheels_only, *packages, check=not optional).returncode:
            print(f"Left out, since it does not install here: {', '.join(packages)}")
            return False
        self._packages.update(packages)
        return True

    def environment(self, peer, *requirements):
        """The Python of an environment that holds only `peer` and `requirements`, whatever their age."""
        folder = self.folder / f"venv-{peer}"
        python = folder / "bin" / "python"
        if not (folder / "bin" / "pip").exists():
            venv.create(folder, clear=True, symlinks=True, with_pip=True)
        _pip_install(python, peer, *requirements)
        found = metadata.distributions(path=[str(path) for path in folder.glob("lib/*/site-packages")])
        versions = {package.name: package.version for package in found}
        self._environments[peer] = ", ".join(f"{name} {versions[name]}" for name in (peer, "xarray", "zarr"))
        return python

    def input(self, name, make):
        """The input file or folder `name`. `make(path)` writes it the first time; later runs reuse it."""
        path = self.folder / name
        if not path.exists():
            print(f"Writing {path}")
            partial = path.with_name(f"partial-{name}")
            _remove(partial)
            make(partial)
            partial.rename(path)
        return path

    def race(self, title, commands, *, inputs=(), output=None, check=None, before=None):
        """Time each of `{name: command}` in turn, `repeat` times over, and return `{name: Timing}`.

        `inputs` are in the page cache for every run. The command `check` must accept each one's `output`.
        `before()` sets the scene for each run, off the clock.
        """
        runs = {name: [] for name in commands}
        for turn in range(self.repeat):
            for name, command in commands.items():
                _remove(output)
                if before:
                    before()
                for path in inputs:
                    _preload(path)
                os.sync()  # so that no run pays for the writes of the one before
                runs[name].append(Timing(*_run(command), _size(output)))
                if check and turn == 0:
                    _run(check)
        _remove(output)
        print(f"\n{title:<32}{'median':>10}{'range':>18}{'memory':>10}{'output' if output else '':>10}")
        return {name: _summarise(name, timings) for name, timings in runs.items()}


def _pip_install(python, *arguments, check=True):
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    return subprocess.run([*pip, *arguments], check=check)


def _run(command):
    with TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{errors.read().decode()}\nFailed: {' '.join(map(str, command))}")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _summarise(name, timings):
    seconds = [timing.seconds for timing in timings]
    summary = Timing(median(seconds), max(each.peak_rss_bytes for each in timings), timings[0].output_bytes)
    spread = f"{min(seconds):.3f} to {max(seconds):.3f}"
    output = format_size(summary.output_bytes) if summary.output_bytes else ""
    memory = format_size(summary.peak_rss_bytes)
    print(f"  {name:<30}{summary.seconds:>8.3f} s{spread:>18}{memory:>10}{output:>10}")
    return summary


def _preload(path):
    for part in filter(Path.is_file, (path, *path.rglob("*"))):
        with part.open("rb") as file:
            while file.read(1 << 20):
                pass


def _size(path):
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) if path else 0


def _remove(path):
    if path and path.is_dir():
        shutil.rmtree(path)
    elif path:
        path.unlink(missing_ok=True)
