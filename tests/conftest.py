import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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
