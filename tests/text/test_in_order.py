"""Reading in order takes bytes in bulk, and gives what splitting each file by hand would."""

import csv
import gzip
import io
import json
import random

import pytest

import gridtool
from gridtool.errors import GridtoolError
from gridtool.text import unpacked


def printed(*arguments, **options):
    return b"".join(gridtool.rows(*arguments, **options).blocks).decode()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_lines_of_very_uneven_lengths(tmp_path, ending, encoding):
    draw = random.Random(0)
    lines = [f"é{draw.random()}" for _ in range(9000)] + ["x" * 300_000] * 3 + ["1"] * 9000
    (path := tmp_path / "a.txt").write_bytes(ending.join(lines).encode(encoding))
    assert list(gridtool.open_text(path)) == lines
    assert printed(path) == "".join(f"{it}\n" for it in lines)
    assert printed(path, 3, "8990:9010", "9:2") == "".join(f"{it}\n" for it in [lines[3], *lines[8990:9010]])


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_line_endings_within_quotes_stay(tmp_path, ending):
    rows = [f'{n},"a{ending * (n % 5000 == 7)}b"' for n in range(12_000)]
    (path := tmp_path / "a.csv").write_bytes(ending.join(["id,note", *rows, ""]).encode())
    assert list(gridtool.open_text(path)) == rows
    assert printed(path) == "".join(f"{it}\n" for it in rows)


def test_small_files_of_every_style(tmp_path):
    draw, lines = random.Random(0), []
    for number in range(40):
        own = [json.dumps(["é", number, n], ensure_ascii=False) for n in range(draw.choice([0, 1, 5, 1500]))]
        ending = draw.choice(["\n", "\n", "\r\n", "\n\n"])
        data = (ending.join(own) + draw.choice(["", ending])).encode()
        name, data = (".gz", gzip.compress(data)) if number % 13 == 5 else ("", data)
        (tmp_path / f"{number:02}.jsonl{name}").write_bytes(data)
        lines += own
    text = gridtool.open_text(tmp_path)
    assert list(text) == lines
    assert list(gridtool.open_text(tmp_path, parse="json")) == list(map(json.loads, lines))
    for start, stop in (sorted(draw.sample(range(len(lines)), 2)) for _ in range(5)):
        assert text[start:stop] == lines[start:stop]
    assert printed(tmp_path).splitlines() == lines


def test_small_tables_keep_their_fields_and_notes(tmp_path):
    rows = []
    for number in range(10):
        own = [[str(number), f'a,"\n{n}'] for n in range(3)]
        csv.writer(out := io.StringIO()).writerows([["id", "note"], *own, *[[]] * (number == 4), own[0]])
        (tmp_path / f"{number}.csv").write_bytes(out.getvalue().encode())
        rows += [*own, own[0]]
    for _ in range(2):  # the second time, from the catalogue
        text = gridtool.open_text(tmp_path, parse="fields")
        assert list(text) == rows
        assert text.notes == [f"{tmp_path / '4.csv'}: skipped 1 empty row; --keep-empty-rows keeps them"]


def test_a_fault_in_a_small_file_comes_in_its_turn_and_names_it(tmp_path):
    for number in range(10):
        (tmp_path / f"{number}.jsonl").write_text("[1]\n[2" + "]" * (number != 6) + "\n")
    text, parsed, seen = gridtool.open_text(tmp_path), gridtool.open_text(tmp_path, parse="json"), []
    with pytest.raises(GridtoolError, match=r"6\.jsonl: record 1 is not JSON"):
        seen.extend(parsed)
    assert len(seen) == 13
    (tmp_path / "3.jsonl").write_text("[3]\n[44]\n")
    with pytest.raises(GridtoolError, match=r"3\.jsonl:? changed"):
        list(text)


def test_a_long_shuffle_of_compressed_text_inflates_it_once(tmp_path, monkeypatch):
    lines = [f"line {n}\n".encode() for n in range(60_000)]
    (plain := tmp_path / "all.txt").write_bytes(b"".join(lines))
    paths = [tmp_path / name for name in ("0.txt.gz", "1.txt", "2.txt.gz")]
    for number, path in enumerate(paths):
        data = b"".join(lines[number * 20_000 :][:20_000])
        path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    steps, step = [], unpacked._step
    monkeypatch.setattr(unpacked, "_step", lambda *it: steps.append(it) or step(*it))
    assert printed(paths, shuffle=True) == printed(plain, shuffle=True)
    assert len(steps) == 2
