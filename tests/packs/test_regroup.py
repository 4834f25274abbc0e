import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import gridtool
from gridtool import DamageError, GridtoolError
from gridtool.cache.folder import READ_COUNTS
from gridtool.cli.pack import command
from gridtool.packs import layout
from gridtool.packs.heat import heat_of

FILES = {f"{n // 20}/{n:02}": np.random.default_rng(n).bytes(n % 7 * 20) for n in range(60)}
SAMPLES = [{"key": key, "label": int(key[0]), "data": data} for key, data in FILES.items()]
HOT = [3, 25, 41, 58]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "SHARD_BYTES", 1000)
    for key, data in FILES.items():
        (tmp_path / "files" / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "files" / key).write_bytes(data)
    gridtool.pack(tmp_path / "files", tmp_path / "a.pack")
    return tmp_path / "a.pack"


def run(path, numbers):
    with gridtool.open_pack(path, track=True) as pack:
        pack.take(numbers)


def regroup(path, numbers=HOT):
    run(path, numbers)
    return gridtool.pack(path, regroup=True)


def heat(path):
    counts = heat_of(path, gridtool.open_pack(path).version, len(FILES))
    return {number: count for number, count in enumerate(counts.tolist()) if count}


def test_hot_records_come_first_and_nothing_else_changes(path):
    gridtool.protect(path)
    done = regroup(path, [*HOT, 41])
    assert (done.status, done.records, done.notes) == ("regrouped", 60, ("renewed a.pack.parity",))
    order = [41, 3, 25, 58, *(n for n in range(60) if n not in HOT)]
    stored = b"".join(shard.read_bytes() for shard in sorted(path.glob("shard-*")))
    assert stored == b"".join(SAMPLES[n]["data"] for n in order)
    pack = gridtool.open_pack(path)
    assert list(pack) == [pack.get(key) for key in FILES] == SAMPLES
    assert not gridtool.verify(path, against=path.with_name("files")).problems
    assert gridtool.pack(path, regroup=True).status == "up to date"
    assert gridtool.pack(path.with_name("files"), path).status == "up to date"
    assert heat(path) == {3: 1, 25: 1, 41: 2, 58: 1}


def test_reads_are_counted_across_threads_forks_and_copies(path):
    gridtool.open_pack(path)[9]
    with gridtool.open_pack(path, track=True) as pack:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(pack.__getitem__, [1] * 200))
        child = multiprocessing.get_context("fork").Process(target=pack.take, args=([2, 2],))
        child.start()
        child.join()
        pickle.loads(pickle.dumps(pack)).get("0/03")
        run(path, [-1])  # another rank of the same run
        assert "0/05" in pack
        assert list(pack.keys()) == list(FILES)
    assert heat(path) == {1: 200, 2: 2, 3: 1, 59: 1}


def test_each_run_that_reads_halves_the_earlier_ones(path, monkeypatch):
    monkeypatch.setattr("gridtool.packs.heat._HEAVIEST", 4.0)
    for numbers in ([1], [], [2], [3], [4], [], [5]):
        run(path, numbers)
    assert heat(path) == {1: 1 / 16, 2: 1 / 8, 3: 1 / 4, 4: 1 / 2, 5: 1}


def test_a_pack_made_anew_has_no_counts(path):
    regroup(path)
    before = len(list(READ_COUNTS.entries()))
    (path.with_name("files") / "0/00").write_bytes(b"new")
    gridtool.pack(path.with_name("files"), path, overwrite=True)
    assert len(list(READ_COUNTS.entries())) == before - 1
    with pytest.raises(GridtoolError, match=r"no reads .* have been counted.*track=True"):
        gridtool.pack(path, regroup=True)


def test_open_readers_go_on(path):
    reads = [
        (lambda pack: pack[59], SAMPLES[59]),
        (lambda pack: pack.take(iter(range(60))), SAMPLES),
        (lambda pack: pack.get("2/58"), SAMPLES[58]),
        (lambda pack: "2/58" in pack, True),
        (lambda pack: list(pack.keys()), list(FILES)),
        (lambda pack: pack.labels.tolist(), [it["label"] for it in SAMPLES]),
        (lambda pack: pack.classes, ["0", "1", "2"]),
    ]
    packs = [gridtool.open_pack(path) for _ in reads]
    closed, pickled, walk = gridtool.open_pack(path), pickle.dumps(packs[0]), iter(gridtool.open_pack(path))
    closed.close()
    assert next(walk) == packs[0][0]
    regroup(path)
    regroup(path, [7, 50])
    assert [read(pack) for pack, (read, _) in zip(packs, reads, strict=True)] == [it for _, it in reads]
    assert list(closed) == list(pickle.loads(pickled)) == [SAMPLES[0], *walk] == SAMPLES


def test_threads_read_right_through_regroups(path):
    pack = gridtool.open_pack(path)
    with ThreadPoolExecutor(3) as pool:
        writer = pool.submit(lambda: [regroup(path, [n, 59 - n]) for n in range(1, 4)])

        def read(_):
            while not writer.done():
                assert pack.take(range(60)) == SAMPLES

        list(pool.map(read, range(2)))
        writer.result()


def test_a_loader_goes_on_and_resumes(path):
    def loader():
        return gridtool.Loader(gridtool.open_pack(path), batch_size=4, shuffle=True, seed=1)

    expected, first = [it["data"] for it in loader()], loader()
    batches = iter(first)
    next(batches)
    state = first.state_dict()
    regroup(path)
    assert [it["data"] for it in batches] == expected[1:]
    second = loader()
    second.load_state_dict(state)
    assert [it["data"] for it in second] == expected[1:]


@pytest.mark.parametrize("name", ["shard-00002.bin", "index.bin"])
def test_damage_stops_it_and_leaves_the_pack(path, name):
    data = bytearray((path / name).read_bytes())
    data[-3] ^= 1
    (path / name).write_bytes(data)
    before = {file: file.read_bytes() for file in path.iterdir()}
    with pytest.raises(DamageError, match=name):
        regroup(path)
    assert {file: file.read_bytes() for file in path.iterdir()} == before


def test_an_interrupted_regroup_resumes(path):
    def stop(done, total):
        if done > 30:
            raise KeyboardInterrupt

    run(path, HOT)
    with pytest.raises(KeyboardInterrupt):
        gridtool.pack(path, regroup=True, progress=stop)
    assert list(gridtool.open_pack(path)) == SAMPLES
    assert gridtool.pack(path, regroup=True).status == "regrouped"
    assert list(gridtool.open_pack(path)) == SAMPLES


def test_the_command(path):
    run(path, HOT)
    assert "regrouped" in CliRunner().invoke(command, [str(path), "--regroup"]).output
    for arguments, options, message in [
        ([path.with_name("files")], {}, "is not a pack"),
        ([path, path.with_name("b.pack")], {}, "only the pack"),
        ([path], {"resize": "8x8"}, "only the pack"),
    ]:
        with pytest.raises(GridtoolError, match=message):
            gridtool.pack(*arguments, regroup=True, **options)
