import json
import os
import pty
import subprocess
import sys

import pytest

import gridtool
from gridtool import GridtoolError

RECORDS = [f'{{"n": {number}, "s": "\u00e9"}}' for number in range(30_000)]
ROWS = [sys.executable, "-m", "gridtool", "rows"]


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "c.jsonl").write_bytes("\r\n\r\n".join(RECORDS).encode())
    return tmp_path / "c.jsonl"


def test_index_and_check(quick_cli, corpus):
    assert "missing" in quick_cli("index", "c.jsonl", "--check", status=1).stdout
    (entry,) = json.loads(quick_cli("index", "c.jsonl", "--json", "--workers", 2).stdout)["files"]
    assert (entry["path"], entry["records"], entry["index"]) == ("c.jsonl", 30_000, f"{corpus}.gidx")
    done = quick_cli("index", "c.jsonl", "--check")
    assert "30,000 records" in done.stdout
    assert "skipped 29,999 blank lines" in done.stderr


def test_rows(cli, corpus):
    printed = cli("rows", "c.jsonl", 7, "10:12", -1, "-3:-2", "29999:99999", text=False).stdout
    assert printed.decode() == "".join(RECORDS[number] + "\n" for number in (7, 10, 11, -1, -3, -1))
    assert cli("rows", "c.jsonl", "--count").stdout == "30000\n"
    done = cli("rows", "c.jsonl", 0, 30_000, status=2)
    assert (done.stdout, "no record 30000" in done.stderr) == ("", True)


def test_a_sample_is_reproducible_and_without_replacement(quick_cli, corpus):
    printed = quick_cli("rows", "c.jsonl", "--sample", 5, "--seed", 1).stdout.splitlines()
    assert printed == list(gridtool.rows(corpus, sample=5, seed=1)) != list(gridtool.rows(corpus, sample=5))
    assert [json.loads(record)["n"] for record in printed] == [4402, 18651, 27768, 26288, 25027]
    assert sorted(gridtool.rows(corpus, sample=30_000)) == sorted(RECORDS)


@pytest.mark.parametrize(
    ("selection", "options", "message"),
    [
        (["1-3"], {}, "not a record number"),
        ([1], {"count": True}, "only one"),
        ([], {"sample": 10**6}, "0 to"),
    ],
)
def test_bad_choices(corpus, selection, options, message):
    with pytest.raises(GridtoolError, match=message):
        gridtool.rows(corpus, *selection, **options)


def test_rows_ends_quietly_when_its_reader_does(corpus):
    with subprocess.Popen([*ROWS, corpus], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().decode() == RECORDS[0] + "\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_record_cannot_drive_the_terminal(tmp_path):
    (tmp_path / "a.txt").write_text("a\t\x1b[2Jb\n")
    screen, terminal = pty.openpty()
    subprocess.run([*ROWS, tmp_path / "a.txt"], stdout=terminal, check=True)
    assert os.read(screen, 100) == b"a\t\\x1b[2Jb\r\n"
    os.close(screen)
    os.close(terminal)
