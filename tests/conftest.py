import gc
import os
import signal
import subprocess
import sys
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from gridtool.cli import main

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_serials = count()

# Idle BLAS threads spin on the core that the other worker needs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make a million objects and no garbage, and each search of them takes half a second."""
    usual = gc.get_threshold()
    gc.set_threshold(0)  # Dask would take a collector that is disabled on import as meant to stay so
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(*usual)


@pytest.fixture(autouse=True, scope="module")
def spare_the_collector():
    """What outlives a file's tests is libraries that they loaded."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def folder_of_tests(tmp_path_factory):
    return tmp_path_factory.mktemp("tests")


@pytest.fixture(scope="session")
def new_folder(folder_of_tests):
    """pytest's `mktemp` lists all the earlier folders to number each new one."""

    def make():
        (path := folder_of_tests / f"t{next(_serials)}").mkdir(0o700)
        return path

    return make


@pytest.fixture
def tmp_path(new_folder):
    return new_folder()


@pytest.fixture(autouse=True, scope="session")
def spare_the_disk():
    """Scratch files need not outlast a power cut. Commands that run in their own process still sync."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # which refuses a closed file too
        yield


@pytest.fixture(autouse=True, scope="session")
def private_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cli(tmp_path):
    """Run the real command line in the test's folder, and check its exit status."""

    def run(*args, status=0, **options):
        command = [sys.executable, "-m", "gridtool", *map(str, args)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, **{"text": True, **options})
        assert done.returncode == status, done.stderr
        assert "Traceback" not in str(done.stderr)
        return done

    return run


@pytest.fixture
def quick_cli(tmp_path, capfd):
    """As `cli`, but in this process, for tests that are about what a command does and prints."""

    def run(*args, status=0):
        capfd.readouterr()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", ["gridtool", *map(str, args)])
            for tuning in ("freeze", "set_threshold"):  # they are meant for a process that ends
                patch.setattr(gc, tuning, lambda *_: None)
            main()
        done = subprocess.CompletedProcess(args, stop.value.code or 0, *capfd.readouterr())
        assert done.returncode == status, done.stderr
        return done

    return run
