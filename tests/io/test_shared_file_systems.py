"""Locks and overwrites where `flock`, syncing a folder or swapping two names is not to be had."""

import errno
import fcntl
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.io import lock
from gridtool.io.atomic import exchange
from gridtool.io.lock import BusyError, locked
from gridtool.io.scratch import scratch_folder
from gridtool.runtime.machine import cgroup_cores
from tests.support import files_in, write_weather

HOLDER = """
import pathlib, socket, sys
from gridtool.io import lock
socket.gethostname = lambda: sys.argv[2]
lock._RENEWAL_S = 0.05
with lock.locked(pathlib.Path(sys.argv[1]), "it"):
    print(flush=True)
    input()
"""
KILLED_BETWEEN_RENAMES = """
import os, sys, gridtool, gridtool.io.guard as guard
guard.exchange = lambda *names: False
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[1]) == sys.argv[2] and os._exit(9))
gridtool.convert(sys.argv[1], sys.argv[2], overwrite=True)
"""


@pytest.fixture(autouse=True)
def bare_file_system(monkeypatch):
    def refuse(number):
        raise OSError(number, os.strerror(number))

    def fsync(file, real=os.fsync):
        return refuse(errno.EINVAL) if stat.S_ISDIR(os.fstat(file).st_mode) else real(file)

    monkeypatch.setattr(fcntl, "flock", lambda *args: refuse(errno.ENOSYS))
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr("gridtool.io.guard.exchange", lambda *names: False)


@contextmanager
def holder(path, host):
    command = [sys.executable, "-c", HOLDER, path, host]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        try:
            yield process
        finally:
            process.kill()


def test_every_writer_works(tmp_path):
    first, second = (write_weather(tmp_path / f"{n}.nc", steps=2, start=n) for n in (0, 2))
    (out := tmp_path / "out").mkdir()
    gridtool.convert(second, out / "a.zarr")
    gridtool.convert(first, out / "a.zarr", overwrite=True)
    gridtool.convert(second, out / "a.zarr", append=True)
    assert gridtool.verify(out / "a.zarr", against=[first, second]).ok
    assert gridtool.open_grid(out / "a.zarr", cache_dir=tmp_path / "cache")["t2m"][:].shape[0] == 4
    (texts := tmp_path / "texts").mkdir()
    (texts / "a.jsonl").write_text("1\n2\n")
    assert gridtool.pack(texts, out / "a.pack").records == 1
    assert len(gridtool.open_text(texts / "a.jsonl")) == 2
    with scratch_folder(out, ".work-"):
        pass
    assert sorted(os.listdir(out)) == ["a.pack", "a.zarr"]
    assert sorted(os.listdir(texts)) == ["a.jsonl", "a.jsonl.gidx"]
    pytest.importorskip("pyeclib")
    gridtool.protect(out / "a.zarr")
    shutil.rmtree(out / "a.zarr" / "lat")
    assert gridtool.verify(out / "a.zarr", repair=True, against=[first, second]).ok


@pytest.mark.skipif(sys.platform != "linux", reason="waits for a process without reaping it")
@pytest.mark.parametrize("is_reaped", [True, False])
def test_a_holder_here_keeps_the_lock_while_suspended_and_loses_it_once_killed(tmp_path, is_reaped):
    with holder(tmp_path / "lock", socket.gethostname()) as process:
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(BusyError), locked(tmp_path / "lock", "it", wait=False):
            pass
        process.kill()
        process.wait() if is_reaped else os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        while not is_reaped and len(os.listdir(f"/proc/{process.pid}/task")) > 1:
            time.sleep(0.01)
        successor = lock.Lock(tmp_path / "lock", "it")
        assert successor.try_acquire()
        successor.release()


def test_a_holder_elsewhere_keeps_the_lock_until_its_lease_ends(tmp_path, monkeypatch):
    with holder(tmp_path / "lock", "elsewhere"), pytest.raises(BusyError):
        lock.Lock(tmp_path / "lock", "it").acquire(wait=False)
    successor = lock.Lock(tmp_path / "lock", "it")
    assert not successor.try_acquire()
    monkeypatch.setattr(lock, "LEASE_S", 0.2)
    successor.acquire(wait=False)
    assert successor.is_held
    successor.release()


def test_a_clock_that_runs_ahead_takes_no_live_holders_lock(tmp_path, monkeypatch):
    with holder(tmp_path / "lock", "elsewhere"), pytest.raises(BusyError):
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + 3600)
        lock.Lock(tmp_path / "lock", "it").acquire(wait=False)


def test_a_process_number_from_another_container_proves_no_death(tmp_path, monkeypatch):
    with holder(tmp_path / "lock", socket.gethostname()):
        pass
    with monkeypatch.context() as patch:
        patch.setattr(lock, "container_line", lambda: b"container=another\n")
        assert not lock.Lock(tmp_path / "lock", "it").try_acquire()
    successor = lock.Lock(tmp_path / "lock", "it")
    assert successor.try_acquire()
    successor.release()


def test_an_empty_lock_file_does_not_stick(tmp_path, monkeypatch):
    (tmp_path / "lock").touch()
    successor = lock.Lock(tmp_path / "lock", "it")
    monkeypatch.setattr(lock, "LEASE_S", 0.1)
    successor.acquire(wait=False)
    successor.release()
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("how", ["append", "overwrite"])
def test_a_run_that_lost_its_lock_publishes_nothing(tmp_path, how):
    first, late, other = (
        write_weather(tmp_path / f"{n}.nc", steps=2, start=min(n, 2), seed=n) for n in (0, 2, 3)
    )
    dest, successors = tmp_path / "a.zarr", []
    gridtool.convert(first, dest)

    def stall(done, total):
        if not successors and (lease := tmp_path / ".a.zarr.partial" / "lease").exists():
            lease.unlink()
            gridtool.convert(other, dest, **{how: True})
            successors.append(files_in(dest))

    with pytest.raises(GridtoolError, match=r"took over|taken over"):
        gridtool.convert(late, dest, progress=stall, workers=1, **{how: True})
    assert files_in(dest) == successors[0] and gridtool.verify(dest).ok


def test_any_command_restores_what_a_killed_overwrite_moved_aside(tmp_path):
    old, new = (write_weather(tmp_path / f"{n}.nc", steps=2, start=n) for n in (0, 2))
    (killed := tmp_path / "killed").mkdir()
    gridtool.convert(old, killed / "a.zarr")
    before = files_in(killed / "a.zarr")
    assert (
        subprocess.run([sys.executable, "-c", KILLED_BETWEEN_RENAMES, new, killed / "a.zarr"]).returncode == 9
    )
    assert not (killed / "a.zarr").exists()
    commands = [
        gridtool.info,
        gridtool.verify,
        gridtool.open_grid,
        lambda it: gridtool.info(f"{it.parent}/*.zarr"),
    ]
    for number, command in enumerate(commands):
        folder = shutil.copytree(killed, tmp_path / str(number))
        if number % 2:
            shutil.rmtree(folder / ".a.zarr.partial")
        command(folder / "a.zarr")
        assert files_in(folder / "a.zarr") == before
    gridtool.convert(new, killed / "a.zarr", append=True)
    assert gridtool.verify(killed / "a.zarr", against=[old, new]).ok and os.listdir(killed) == ["a.zarr"]


def test_two_folders_are_swapped_or_left_alone(tmp_path):
    for name in "ab":
        (tmp_path / name / name).mkdir(parents=True)
    was_swapped = exchange(tmp_path / "a", tmp_path / "b")
    assert os.listdir(tmp_path / "a") == ["b" if was_swapped else "a"]
    assert not exchange(tmp_path / "a", tmp_path / "missing")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/job/step",
            {
                "cpu,cpuacct/job/cpu.cfs_quota_us": "125000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "50000",
                "cpu,cpuacct/job/step/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/job/step/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_a_cpu_quota_of_any_enclosing_group_counts(tmp_path, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_cores(tmp_path / "membership", tmp_path) == (3,)
