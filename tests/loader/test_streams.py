import itertools
import json
import threading
from pathlib import Path

import numpy as np
import pytest

from gridtool import GridtoolError, Loader


def numbers(length=53):
    return lambda: iter(range(length))


class Counter:
    """Keeps its place, also from one pass to the next."""

    def __init__(self, length=53):
        self.length, self.at, self.reads = length, 0, 0

    def __iter__(self):
        while self.at < self.length:
            self.at, self.reads = self.at + 1, self.reads + 1
            yield self.at - 1

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


class LateCounter(Counter):
    def __iter__(self):
        while self.at < self.length:
            yield self.at
            self.at += 1


def listed(loader):
    return [batch.tolist() for batch in loader]


def flat(batches):
    return list(itertools.chain.from_iterable(batches))


def test_a_stream_keeps_its_order_in_every_epoch():
    loader = Loader(numbers(5), 2)
    assert listed(loader) == listed(loader) == [[0, 1], [2, 3], [4]]
    assert listed(Loader(numbers(5), 2, drop_last=True)) == [[0, 1], [2, 3]]
    assert listed(Loader(numbers(0))) == []


@pytest.mark.parametrize("buffer", [8, 100])
def test_the_shuffle_depends_on_seed_and_epoch_alone(buffer):
    def epochs(**options):
        loader = Loader(numbers(), 4, shuffle=True, buffer=buffer, **options)
        return flat(listed(loader)), flat(listed(loader))

    first, second = epochs(workers=0)
    assert sorted(first) == sorted(second) == list(range(53))
    assert all(sample < position + buffer for position, sample in enumerate(first))
    assert first != second and first != epochs(seed=1)[0]
    assert epochs(workers=3) == (first, second)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("length", [1, 12, 13, 17])
def test_ranks_share_a_stream_as_they_do_a_list(length, drop_last):
    for rank in range(3):
        options = {"rank": rank, "world_size": 3, "drop_last": drop_last}
        stream, whole = Loader(numbers(length), 2, **options), Loader(list(range(length)), 2, **options)
        got, expected = listed(stream), listed(whole)
        assert (len(got), stream.padding) == (len(expected), whole.padding)
        assert got[: len(got) - whole.padding] == expected[: len(got) - whole.padding]


@pytest.mark.parametrize("make", [numbers, Counter, LateCounter, lambda: Counter])
@pytest.mark.parametrize("shuffle", [False, True])
def test_resuming_after_any_batch_loses_and_repeats_nothing(make, shuffle):
    options = {"shuffle": shuffle, "buffer": 8}
    loader = Loader(make(), 4, workers=2, **options)
    batches, states = zip(*((it.tolist(), json.dumps(loader.state_dict())) for it in loader), strict=True)
    second = flat(listed(loader))
    for done, state in enumerate(states, 1):
        resumed = Loader(make(), 3, workers=done % 2, **options)
        resumed.load_state_dict(json.loads(state))
        assert resumed.state_dict() == json.loads(state)
        if done < len(batches):
            assert flat(listed(resumed)) == flat(batches[done:])
        assert flat(listed(resumed)) == second


def test_an_endless_stream_resumes_by_its_own_small_state_on_other_ranks():
    options = {"shuffle": True, "buffer": 16}
    loader = Loader(Counter(10**18), 100, **options)
    batches = iter(loader)
    assert len(list(itertools.islice(batches, 30))) == 30
    state = loader.state_dict()
    assert len(json.dumps(state)) < 200
    expected = next(batches).tolist()
    for rank in range(2):
        resumed = Loader(source := Counter(10**18), 50, rank=rank, world_size=2, workers=0, **options)
        resumed.load_state_dict(state)
        assert next(iter(resumed)).tolist() == expected[rank::2]
        assert source.reads < 500


def test_the_pass_after_a_break_is_whole():
    loader = Loader(Counter(), 4)
    next(iter(loader))
    assert flat(listed(loader)) == list(range(53))


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: lambda: it, lambda it: map(int, it)])
def test_an_iterator_has_no_second_epoch(wrap):
    loader = Loader(wrap(it for it in range(1000)), 2)
    assert next(iter(loader)).tolist() == [0, 1]
    with pytest.raises(GridtoolError, match=r"only once.*pass a function"):
        listed(loader)


def test_a_stream_has_no_length():
    loader = Loader(numbers(3))
    with pytest.raises(TypeError, match="no length"):
        len(loader)
    assert loader and len(list(loader)) == 3


def test_stages_work_as_on_a_list():
    options = {"transform": lambda it: it * 2, "augment": lambda it, rng: it + rng.random(), "collate": tuple}
    assert list(Loader(numbers(), 4, **options)) == list(Loader(list(range(53)), 4, **options))


def test_a_stream_may_fill_one_array_again():
    def refilled():
        row = np.zeros(1)
        for row[0] in range(9):
            yield row

    assert sorted(flat(flat(listed(Loader(refilled, 4, shuffle=True))))) == list(range(9))


def test_a_generator_runs_and_is_closed_on_one_thread():
    threads, ends = set(), []

    def endless():
        try:
            for number in itertools.count():
                threads.add(threading.get_ident())
                yield number
        finally:
            ends.append(threading.get_ident())

    before = threading.active_count()
    for batch in Loader(endless, 4, workers=3):
        if batch[0] > 200:
            break
    assert ends == list(threads) and threading.active_count() <= before


def test_an_error_comes_after_the_batches_before_it():
    loader, got = Loader(lambda: (6 // (4 - it) for it in range(9)), 2), []
    with pytest.raises(ZeroDivisionError, match="sample 4"):
        got.extend(it.tolist() for it in loader)
    assert got == [[1, 2], [3, 6]] and loader.state_dict()["position"] == 4


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (numbers(), {"seed": 1}, "seed 0"),
        (numbers(), {"shuffle": True}, "buffer 0"),
        (numbers(3), {}, "past the end"),
        (lambda: iter(range(1, 99)), {}, "another sample"),
        (list(range(53)), {}, "saved with a stream"),
    ],
)
def test_the_state_of_another_stream_is_refused(source, options, message):
    loader, other = Loader(numbers(), 8), Loader(source, 8, **options)
    next(iter(loader))
    with pytest.raises(GridtoolError, match=message):
        other.load_state_dict(loader.state_dict())
        listed(other)


@pytest.mark.parametrize("options", [{"cache": "1MB"}, {"shuffle": "blocks"}, {"buffer": 0}])
def test_options_that_a_stream_cannot_have(options):
    with pytest.raises(GridtoolError, match=next(iter(options))):
        Loader(numbers(), **options)


def sevenths_fail(number):
    return number + 0 // (number % 7)


def test_processes_give_the_same_batches():
    options = {"shuffle": True, "buffer": 8, "transform": float, "augment": lambda it, rng: it + rng.random()}
    assert listed(Loader(numbers(), 4, processes=2, **options)) == listed(Loader(numbers(), 4, **options))


def test_ranks_that_skip_stay_in_step_and_apart():
    options = {"transform": sevenths_fail, "on_error": "skip", "world_size": 2}
    loaders = [Loader(numbers(50), rank=rank, **options) for rank in range(2)]
    first, second = (flat(listed(it)) for it in loaders)
    assert len(first) == len(second) == 25 and not set(first) & set(second)
    assert {*first, *second} == {it for it in range(50) if it % 7}
    assert sorted(flat(it.stats.failures for it in loaders)) == list(range(0, 50, 7))


@pytest.mark.parametrize(("name", "make"), [("replayed", numbers), ("own state", Counter)])
def test_pinned_states_resume_at_the_same_samples(name, make):
    saved = json.loads((Path(__file__).parents[1] / "released/stream-state-1/states.json").read_text())[name]
    loader = Loader(make(), 4, shuffle=True, buffer=4, seed=7)
    with pytest.raises(GridtoolError, match="upgrade"):
        loader.load_state_dict(saved["state"] | {"version": 2})
    loader.load_state_dict(saved["state"])
    assert flat(listed(loader)) == saved["rest"]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_resumed_rank_has_the_same_stand_ins_at_the_end_of_a_stream(shuffle):
    class Counted:
        read = 0

        def __iter__(self):
            while self.read < 201:
                self.read += 1
                yield self.read - 1

        def state_dict(self):
            return {"read": self.read}

        def load_state_dict(self, state):
            self.read = state["read"]

    def loader(rank):
        options = {"shuffle": shuffle, "buffer": 3, "workers": 0, "on_error": "skip"}
        return Loader(Counted(), 4, transform=below_180, rank=rank, world_size=2, **options)

    def below_180(number):
        return range(180)[number]

    for rank in 0, 1:
        whole = loader(rank)
        batches, states = zip(*[(it.tolist(), whole.state_dict()) for it in whole], strict=True)
        for done in range(20, len(batches)):
            resumed = loader(rank)
            resumed.load_state_dict(states[done - 1])
            assert [it.tolist() for it in resumed] == list(batches[done:])


@pytest.mark.parametrize("good", [0, 1000])
def test_skipping_gives_up_on_a_stream_that_only_fails(good):
    """An endless one would otherwise keep the loop waiting for ever."""
    loader = Loader(numbers(good + 10_001), 1000, transform=lambda it: 1 // (it < good), on_error="skip")
    with pytest.raises(GridtoolError, match=r"10,000 samples in a row failed.*ZeroDivisionError"):
        list(loader)
