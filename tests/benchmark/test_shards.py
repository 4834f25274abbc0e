"""`bench` on folders of text files and of small files."""

import gzip
import lzma

import pytest

import gridtool
from gridtool.benchmark.kind import Skip
from gridtool.benchmark.packs import PackKind
from gridtool.benchmark.texts import TextKind
from tests.benchmark.test_kinds import deliveries, prepare

LINES = [f'{{"n": {n}}}' for n in range(100, 400)]


@pytest.fixture
def corpus(tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    (folder / "README.md").write_text("About the data\n")
    (folder / "0.jsonl").write_text("\n")
    forms = {"1.jsonl": bytes, "2.jsonl.gz": gzip.compress, "10.jsonl.xz": lzma.compress}
    for at, (name, compress) in enumerate(forms.items()):
        (folder / name).write_bytes(compress("\n".join(LINES[100 * at : 100 * at + 100]).encode()))
    return folder


def test_every_method_reads_shards_as_they_are_split_and_compressed(corpus, tmp_path):
    assert TextKind.accepts(corpus)
    kind = prepare(TextKind, [corpus], tmp_path)
    assert [it.suffix for it in kind.source.paths] == [".txt", ".gz", ".gz"]
    ran = set()
    for name, task, values in deliveries(kind):
        ran.add(name)
        assert values == [[LINES[number] for number in numbers] for numbers in task.requests], name
    assert ran >= {"traditional", "offsets", "mmap"}
    assert not list(corpus.glob("*.gidx"))


@pytest.mark.parametrize(("lines", "files"), [(99, 2), (100, 2), (101, 3)])
def test_only_the_files_that_were_read_are_counted(lines, files, corpus, tmp_path):
    gridtool.index(corpus)
    kind = prepare(TextKind, [corpus], tmp_path, limit=11 * lines)
    assert kind.describe()["part"] == f"the first {lines} lines, in {files} of 4 files"


@pytest.mark.parametrize("suffix", ["txt", "json", "png"])
def test_a_sample_a_file_is_no_corpus(suffix, tmp_path):
    (tmp_path / "labels.csv").write_text("name,label\n" * 1000)
    for number in range(9):
        (tmp_path / f"{number}.{suffix}").write_text("[1]")
    assert not TextKind.accepts(tmp_path)


@pytest.mark.parametrize("kind", [TextKind, PackKind])
def test_one_record_can_only_be_read_in_order(kind, tmp_path):
    (folder := tmp_path / "one").mkdir()
    (folder / "a.jsonl").write_text("{}\n")
    made = prepare(kind, [folder], tmp_path)
    assert [it for it in kind.workloads if not isinstance(made.task(it), Skip)] == ["sequential"]


def test_a_grouped_pack_is_timed_by_sample(tmp_path):
    (folder := tmp_path / "files").mkdir()
    for name in ("1.a", "1.b", "2.a", "2.b"):
        (folder / name).write_text(name)
    gridtool.pack(folder, tmp_path / "a.pack", group=True)
    for name, task, values in deliveries(prepare(PackKind, [tmp_path / "a.pack"], tmp_path)):
        delivery = task.blank(None)
        delivery.values = values
        assert sorted(map(bytes, task.arrays(delivery))) == [b"1.a1.b", b"2.a2.b"], name


def test_a_folder_of_text_is_small_files_only_when_asked(corpus):
    def kind(**names):
        return gridtool.bench(corpus, repeat=1, **names).source["kind"]

    assert kind(workload="sequential", method="traditional") == "text"
    assert kind(workload="shuffled", method="traditional") == "files"


def test_text_has_no_cache_to_time(corpus):
    with pytest.raises(gridtool.GridtoolError, match="'cached' is unknown; choose from traditional, offsets"):
        gridtool.bench(corpus, method="cached")
