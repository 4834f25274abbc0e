import multiprocessing
import threading
import time
from contextlib import closing

import pytest

from gridtool.runtime.machine import cgroup_limits
from gridtool.runtime.threads import check_interrupt, thread_map


def test_results_keep_their_order_and_stay_bounded():
    started = []

    def work(number):
        started.append(number)
        time.sleep(0.002 * (number % 3))
        return number

    for expected, found in enumerate(thread_map(work, range(40), workers=3, ahead=4)):
        assert found == expected and max(started) < expected + 4


def test_nothing_runs_on_after_a_failure():
    running = set()

    def work(number):
        running.add(number)
        time.sleep(0.01 * number)
        running.remove(number)
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        list(thread_map(work, range(9), workers=3))
    assert not running


def nested_sum(_=None):
    return sum(thread_map(lambda n: sum(thread_map(abs, range(n), 2)), range(5), 2))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_works_when_nested_and_after_a_fork():
    assert nested_sum() == 10
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(nested_sum).get(20) == 10


def test_limits_of_the_groups_above_count_too(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "membership").write_text("0::/job/step\n")
    assert list(cgroup_limits(tmp_path / "membership", tmp_path)) == [1000]


def test_ctrl_c_in_the_consumer_reaches_threads_that_wait():
    started, outcomes = threading.Event(), []

    def work(item):
        if not item:
            return started.wait(5)
        started.set()
        try:
            for _ in range(500):
                check_interrupt()
                time.sleep(0.01)
        except KeyboardInterrupt:
            outcomes.append("interrupted")
        return None

    with pytest.raises(KeyboardInterrupt), closing(thread_map(work, range(2), 2)) as results:
        next(results)
        raise KeyboardInterrupt
    assert outcomes == ["interrupted"]
