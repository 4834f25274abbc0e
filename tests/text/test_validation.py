import gzip

import gridtool
from gridtool.text import validation


def found(paths, **options):
    report = gridtool.index(paths, validate=True, **options)["validation"]
    return report["bad"], [(it["line"], it["problem"]) for it in report["first"]]


def test_json_is_judged_as_it_is_read_and_named_by_its_line(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_bytes(b'{"a":\r1}\n\n[NaN, "\\ud800", 1e999]\n{"a":\n\n"\xe9"\n1 2\n{}')
    assert found(path) == (
        3,
        [
            (4, "is not JSON: Expecting value at column 6"),
            (6, "is not valid utf-8"),
            (7, "is not JSON: Extra data at column 3"),
        ],
    )


def test_rows_are_named_by_the_line_on_which_they_start(write):
    good = '1,"a\nb",2\n' * 30
    path = write(f'id,text,n\n{good}1,x\n1,"x"y,2\n1,5" pipe,2\n1,x,2,3\n')
    problems = [
        (62, "has 2 fields, not 3"),
        (63, "has text after a closing quote"),
        (65, "has 4 fields, not 3"),
    ]
    assert found(path) == (3, problems)
    assert found(write(f"id,text,n\n{good}", "good.csv")) == (0, [])


def test_all_are_counted_and_the_first_listed_across_files_and_workers(write, monkeypatch):
    monkeypatch.setattr(validation, "_TASK_BYTES", 1000)
    paths = [write("{}\n{\n" * 700, name) for name in ("a.jsonl", "b.jsonl")]
    bad, first = found(paths, workers=2)
    assert (bad, [line for line, _ in first]) == (1400, [*range(2, 1401, 2), *range(2, 601, 2)])


def test_lines_of_a_compressed_file_are_those_of_its_text(tmp_path):
    (path := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b"{}\n\n" * 9000 + b"x\n"))
    assert found(path) == (1, [(18_001, "is not JSON: Expecting value at column 1")])
