import signal
import subprocess
import sys

from gridtool.io.scratch import MARK, scratch_folder

KILLED = """
import os, pathlib
from gridtool.io.scratch import scratch_folder
with scratch_folder(pathlib.Path(), ".work-"):
    os.kill(os.getpid(), 9)
"""


def test_only_the_folder_of_a_killed_run_is_removed(tmp_path):
    (users := tmp_path / ".work-mine").mkdir()
    with scratch_folder(tmp_path, ".work-") as running:
        assert subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path).returncode == -signal.SIGKILL
        assert len(list(tmp_path.iterdir())) == 3
        with scratch_folder(tmp_path, ".work-") as new:
            assert set(tmp_path.iterdir()) == {users, running, new}
    assert list(tmp_path.iterdir()) == [users]


def test_a_link_is_not_followed(tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    subprocess.run([sys.executable, "-c", KILLED], cwd=elsewhere)
    (left,) = elsewhere.iterdir()
    (tmp_path / ".work-link").symlink_to(left)
    with scratch_folder(tmp_path, ".work-"):
        assert (left / MARK).exists()
