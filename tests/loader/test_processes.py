"""`processes=N`: the batches of threads, seeded global generators, and endings that leave nothing."""

import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from gridtool import Loader
from gridtool.errors import GridtoolError
from gridtool.loader import stats

ROWS = np.arange(24 * 3000.0).reshape(24, 3000)


@pytest.fixture(autouse=True)
def nothing_is_left():
    me = psutil.Process()
    children = set(me.children())
    yield
    assert set(me.children()) <= children


@pytest.mark.parametrize("options", [{}, {"cache": "200kB"}, {"collate": list}, {"prefetch": 0}])
def test_batches_are_those_of_threads(options):
    offset = 3

    def epochs(processes):
        loader = Loader(
            ROWS,
            5,
            shuffle=True,
            transform=lambda row: row[::-1] + offset,
            augment=lambda row, rng: row * rng.random(),
            processes=processes,
            **options,
        )
        return np.concatenate([*loader, *loader]), loader.stats.hits > 0

    (ours, has_hits), (theirs, _) = epochs(2), epochs(0)
    assert np.array_equal(ours, theirs) and has_hits == ("cache" in options)


def test_fields_come_back_whole_and_writable():
    def transform(n):
        return {"pid": os.getpid(), "name": f"é{n}", "grid": np.full((n + 70, 70), n, ">i4", order="F")}

    for first, batch in zip((0, 2), list(Loader(range(4), 2, transform=transform, processes=2)), strict=True):
        assert os.getpid() not in batch["pid"] and batch["name"] == [f"é{first}", f"é{first + 1}"]
        batch["grid"][0] += 1
        assert np.array_equal(batch["grid"][0], np.full((first + 70, 70), first + 1))


def test_global_generators_are_seeded_for_each_sample():
    def make(processes, batch_size):
        draw = lambda *_: np.array([random.random(), np.random.rand()])  # noqa: E731
        return Loader(range(12), batch_size, augment=draw, processes=processes)

    loader = make(2, 2)
    first = next(batches := iter(loader))
    resumed = make(3, 5)
    resumed.load_state_dict(loader.state_dict())
    rest = np.concatenate(list(batches))
    assert np.array_equal(np.concatenate(list(resumed)), rest)
    assert len(np.unique(np.concatenate([first, rest, *loader]))) == 48


class PickyError(Exception):
    def __init__(self, code, place):
        super().__init__(f"{code} at {place}")


def test_an_error_keeps_its_type_and_follows_the_batches_before_it():
    def transform(n):
        if n == 5:
            raise PickyError(7, "home")
        return n

    seen = []
    with pytest.raises(PickyError, match=r"7 at home \(in transform of sample 5\)") as caught:
        seen.extend(it.tolist() for it in Loader(range(9), 2, transform=transform, processes=2))
    assert seen == [[0, 1], [2, 3]] and caught.value.sample_index == 5
    assert "raise PickyError" in caught.value.__notes__[-1]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed"),
        (lambda: sys.exit(3), "status 3"),
        (lambda: lambda: 0, "cannot pass between processes"),
    ],
)
def test_a_dead_worker_is_an_error_even_when_skipping(act, message):
    loader = Loader(range(9), transform=lambda n: act() if n == 4 else n, processes=2, on_error="skip")
    with pytest.raises(GridtoolError, match=rf"{message}.*samples \[4\]"):
        list(loader)


def test_leaving_a_loop_does_not_wait_for_a_slow_sample():
    for _ in Loader(range(9), transform=lambda n: time.sleep(1000 * n) or n, processes=2):
        break


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_their_parent(number):
    program = """
import gridtool, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
for _ in gridtool.Loader(range(9), transform=lambda n: time.sleep(1000 * n) or n, processes=2):
    print(flush=True)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], start_new_session=True, **pipes) as parent:
        parent.stdout.readline()
        assert len(psutil.Process(parent.pid).children()) == 2
        (os.killpg if number == signal.SIGINT else os.kill)(parent.pid, number)
        _, errors = parent.communicate(timeout=30)  # the workers hold the pipes too
    assert errors.count(b"KeyboardInterrupt") == (number == signal.SIGINT)


@pytest.mark.parametrize(
    ("cpu_s", "processes", "is_advised"), [(10, 0, True), (38, 0, False), (0.1, 0, False), (10, 2, False)]
)
def test_processes_are_advised_when_busy_threads_use_one_core(monkeypatch, cpu_s, processes, is_advised):
    monkeypatch.setattr(stats, "usable_cores", lambda: 4)
    seen = stats.LoaderStats(4, batches=9, wait_s=9, consumer_s=1, steps_cpu_s=cpu_s, processes=processes)
    seen.stage_s["transform"] = 39
    assert ("processes=4" in str(seen)) == is_advised


def test_a_stream_is_transformed_on_processes():
    def epoch(processes):
        options = {"shuffle": True, "buffer": 7, "on_error": "skip", "processes": processes}
        loader = Loader(lambda: iter(range(30)), 4, transform=lambda n: n + 0 // (n % 9), **options)
        return np.concatenate(list(loader)).tolist(), set(loader.stats.failures)

    assert epoch(2) == epoch(0) and epoch(2)[1] == {0, 9, 18, 27}


def test_every_process_works_however_large_the_batches():
    next(iter(loader := Loader(ROWS, transform=np.negative, processes=3, prefetch=1)))
    assert loader.stats.prefetch_depth >= 3
