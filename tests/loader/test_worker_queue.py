"""A process holds its next call while it works on one."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import pytest

from gridtool.runtime.workers import WorkerError, Workers


def test_a_call_that_waits_behind_a_fatal_one_names_that_one():
    began, queued = get_context("fork").Event(), get_context("fork").Event()

    class Waiting:
        def __reduce__(self):
            queued.set()
            return str, ()

    def die(_):
        began.set()
        os._exit(3 if queued.wait(10) else 4)

    with closing(Workers(die, 1)) as workers, ThreadPoolExecutor(1) as pool:
        first = pool.submit(workers.call, "fatal")
        assert began.wait(10)
        with pytest.raises(WorkerError, match="status 3") as caught:
            workers.call(Waiting())
        assert caught.value.fatal_call == first.exception().fatal_call == ("fatal",)


def test_every_call_gets_its_own_answer():
    with closing(Workers(lambda n: [n] * n, 2)) as workers, ThreadPoolExecutor(7) as pool:
        assert list(pool.map(workers.call, range(200))) == [[n] * n for n in range(200)]
