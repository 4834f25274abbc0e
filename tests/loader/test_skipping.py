"""`on_error="skip"`."""

import numpy as np
import pytest

from gridtool import Loader, open_text
from gridtool.errors import GridtoolError

BAD = {0, 1, 2, 3, 4, 5, 11, 22}
GOOD = sorted(set(range(23)) - BAD)


def check(n, *_):
    if n in BAD:
        raise ValueError(f"bad {n}")
    return n


class Flawed:
    def __len__(self):
        return 23

    def __getitem__(self, n):
        return check(n)


def lists(batches):
    return [it.tolist() for it in batches]


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (Flawed(), {}),
        (Flawed(), {"shuffle": "blocks", "block_length": 4}),
        (Flawed(), {"cache": "1MB", "augment": check, "processes": 2}),
        (range(23), {"transform": check, "cache": "1MB", "shuffle": True}),
        (range(23), {"transform": check, "augment": check, "processes": 2}),
        (np.arange(23), {"augment": check, "workers": 0}),
    ],
)
def test_failures_are_left_out_counted_and_named(dataset, options):
    loader = Loader(dataset, 3, on_error="skip", **options)
    for epochs in 1, 2:
        assert sorted(np.concatenate(list(loader))) == GOOD
        assert loader.stats.skipped == epochs * len(BAD)
    assert set(loader.stats.failures) == BAD and "ValueError: bad 11" in loader.stats.failures[11]
    assert "skipped 16 (samples " in str(loader.stats)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("world_size", "batch_size"), [(1, 2), (2, 1), (3, 2)])
def test_ranks_stay_in_step_and_apart_and_resume_exactly(world_size, batch_size, drop_last):
    def make(rank):
        options = {"rank": rank, "world_size": world_size, "drop_last": drop_last, "workers": 0}
        return Loader(range(24), batch_size, transform=check, on_error="skip", **options)

    shares = [lists(make(rank)) for rank in range(world_size)]
    assert len(set(map(len, shares))) == 1
    seen = sorted(n for share in shares for n in set(np.concatenate(share)))
    assert seen == [*GOOD, 23]
    assert not drop_last or {len(it) for share in shares for it in share} == {batch_size}
    for rank, share in enumerate(shares):
        for done, _ in enumerate(loader := make(rank), 1):
            if done < len(share):
                (resumed := make(rank)).load_state_dict(loader.state_dict())
                assert lists(resumed) == share[done:]


@pytest.mark.parametrize("world_size", [1, 2])
def test_it_is_an_error_if_everything_fails(world_size):
    with pytest.raises(GridtoolError, match=r"failed.*ValueError: bad"):
        list(Loader(range(6), transform=check, on_error="skip", rank=0, world_size=world_size))


def test_a_changed_file_is_no_fault_of_its_samples(tmp_path):
    (path := tmp_path / "lines.txt").write_text("one\ntwo\nthree\n")
    with open_text(path) as text:
        next(batches := iter(Loader(text, on_error="skip", workers=0)))
        path.write_text("x\n")
        with pytest.raises(GridtoolError, match="changed"):
            list(batches)


def test_a_dataset_whose_reads_fail_has_a_state_and_a_disk_cache(tmp_path):
    def make():
        return Loader(Flawed(), 3, on_error="skip", cache_dir=tmp_path, cache_key="flawed")

    first = next(iter(loader := make()))
    (resumed := make()).load_state_dict(loader.state_dict())
    assert np.concatenate([first, *resumed]).tolist() == GOOD
