import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridtool.cache.disk_tier import DiskTier
from gridtool.cache.tiers import Cache, Counts
from tests.support import flip_bit


class Blob:
    nbytes, to_bytes, from_bytes = len, bytes, bytes

    def __init__(self, load):
        self.load = load


def get(cache, key, value):
    """The value, and whether it was a hit."""
    counts = Counts()
    return cache.get(key, Blob(lambda: value), counts), bool(counts.hits)


def test_the_least_recently_used_go_first_and_large_items_pass_through():
    cache = Cache(30)
    hits = [get(cache, key, bytes(99 if key == "x" else 10))[1] for key in "abcadxxacb"]
    assert (
        hits == [False, False, False, True, False, False, False, True, True, False] and cache.used_bytes == 30
    )


def test_concurrent_misses_load_once_and_block_nobody_else():
    cache, started, release, loads = Cache(100), threading.Event(), threading.Event(), []

    def slow():
        loads.append(started.set())
        assert release.wait(20)
        return b"slow"

    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(cache.get, "k", Blob(slow), Counts()) for _ in range(4)]
        assert started.wait(20) and get(cache, "other", b"quick") == (b"quick", False)
        release.set()
    assert [it.result() for it in waiting] == [b"slow"] * 4 and len(loads) == 1


def test_a_failed_load_is_not_remembered():
    cache = Cache(100)
    with pytest.raises(ZeroDivisionError):
        cache.get("k", Blob(lambda: 1 / 0), Counts())
    assert get(cache, "k", b"v") == (b"v", False)


def test_disk_entries_belong_to_one_source_and_damage_is_a_miss(tmp_path):
    def on_disk(identity):
        return Cache(0, DiskTier(tmp_path, identity, 10**6))

    get(on_disk("one"), "k", b"old" * 99)
    assert get(on_disk("one"), "k", b"new") == (b"old" * 99, True)
    flip_bit(*tmp_path.glob("*/*"))
    assert get(on_disk("one"), "k", b"new") == (b"new", False)
    assert get(on_disk("two"), "k", b"two") == (b"two", False)


def churn(root):
    cache = Cache(0, DiskTier(root, "same", 400_000))
    return all(get(cache, n % 70, bytes([n % 70]) * 8000)[0] == bytes([n % 70]) * 8000 for n in range(400))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_share_a_bounded_folder_and_leave_other_files_alone(tmp_path):
    mine = [tmp_path / "mine.txt", DiskTier(tmp_path, "same", 0).folder / "mine.txt"]
    for file in mine:
        file.write_text("x")
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert all(pool.map(churn, [tmp_path] * 3))
    assert 0 < sum(file.stat().st_size for file in tmp_path.glob("*/*")) <= 400_000 * 1.2
    assert all(file.exists() for file in mine)


def test_one_entry_cannot_pass_for_another(tmp_path):
    tier = DiskTier(tmp_path, "one", 10**6)
    tier.write("a", b"first")
    (first,) = tier.folder.iterdir()
    tier.write("b", b"second")
    (second,) = set(tier.folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    assert tier.read("a") == b"first" and tier.read("b") is None
