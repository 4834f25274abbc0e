"""Several batches of text come from one read, which must not show."""

import pytest

import gridtool
from gridtool import GridtoolError


def corpora(folder, bad=None):
    for part in range(3):
        lines = ["{" if (part, n) == bad else f'{{"n": {part * 1000 + n}}}' for n in range(300)]
        (folder / f"{part}.jsonl").write_text("\n".join(lines) + "\n")
    return [gridtool.open_text(folder / f"{part}.jsonl", parse="json") for part in range(3)]


def test_a_mix_gives_the_same_batches_with_and_without_threads(tmp_path):
    mixed = gridtool.mix(corpora(tmp_path), [5, 3, 2])
    alone, ahead = (gridtool.Loader(mixed, 7, shuffle=True, workers=it) for it in (0, 2))
    assert [it["n"].tolist() for it in ahead] == [it["n"].tolist() for it in alone]


def test_a_bad_record_fails_in_its_own_batch(tmp_path):
    mixed, seen = gridtool.mix(corpora(tmp_path, bad=(1, 233))), []
    with pytest.raises(GridtoolError):
        for batch in gridtool.Loader(mixed, 10, workers=2):
            seen += batch["n"].tolist()
    assert seen == [*range(300), *range(1000, 1230)]
    assert sum(len(it["n"]) for it in gridtool.Loader(mixed, 10, workers=2, on_error="skip")) == 899


def test_no_batch_comes_from_a_file_that_has_changed(tmp_path):
    batches = iter(gridtool.Loader(gridtool.mix(corpora(tmp_path), [1, 1, 1]), 6, workers=2))
    for _ in range(40):
        next(batches)
    (tmp_path / "1.jsonl").write_text("{}\n")
    with pytest.raises(GridtoolError, match="changed"):
        next(batches)


def test_a_take_of_megabytes_keeps_its_order(tmp_path):
    lines = [f"{n}é" * (200_000 if n == 7 else n % 400 + 1) for n in range(1500)]
    (tmp_path / "long.txt").write_text("\n".join(lines), "utf-8")
    numbers = [n * 7 % 1500 for n in range(2000)]
    assert gridtool.open_text(tmp_path / "long.txt").take(numbers) == [lines[n] for n in numbers]
