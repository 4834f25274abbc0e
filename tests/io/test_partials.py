import os

from gridtool.io import lock
from gridtool.io.atomic import replacing
from gridtool.io.partials import new_partial


def test_only_the_partial_file_of_a_dead_writer_on_this_machine_is_removed(tmp_path):
    live, ended = new_partial(tmp_path.parent).name, f"{2**22 + 1:08x}"
    dead = live.replace(f"{os.getpid():08x}", ended)
    kept = {live, f".{'0' * 16}{ended}{'0' * 8}.partial", ".mine.partial"}
    for name in (dead, *kept):
        (tmp_path / name).touch()
    with replacing(tmp_path / "a"):
        pass
    assert set(os.listdir(tmp_path)) == {"a", *kept}


def test_a_lock_that_a_kill_left_empty_is_not_given_a_whole_lease(tmp_path, monkeypatch):
    (tmp_path / "lock").touch()
    monkeypatch.setattr(lock, "BLANK_S", 0)
    monkeypatch.setattr(lock.time, "sleep", lambda _: naps.pop())
    naps = [1, 2]
    with lock.locked(tmp_path / "lock", "a") as held:
        assert held.is_held
