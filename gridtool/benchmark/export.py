"""A report as a file. The suffix chooses the format."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from gridtool.benchmark import wording
from gridtool.benchmark.chart import chart
from gridtool.benchmark.record import Report
from gridtool.errors import GridtoolError
from gridtool.io.atomic import replacing
from gridtool.printing import printable


def check_export(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse now what would fail, or lose data, after minutes of timing."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise GridtoolError(f"--export {path}: the name must end in {', '.join(_WRITERS)}")
    if suffix in (".svg", ".png") and not find_spec("matplotlib"):
        raise GridtoolError(f"--export {path}: charts need matplotlib; pip install matplotlib")
    if path.is_dir() or not path.parent.is_dir():
        raise GridtoolError(f"--export {path}: name a file in a folder that exists")
    if any(path.resolve().is_relative_to(it.resolve()) for it in inputs):
        raise GridtoolError(f"--export {path}: would overwrite what this run reads; choose another name")


def write_export(report: Report, path: Path) -> None:
    with replacing(path) as file:
        file.write(_WRITERS[path.suffix.lower()](report))


def _json(report: Report) -> bytes:
    return f"{json.dumps(report.to_json(), indent=2)}\n".encode()


def _csv(report: Report) -> bytes:
    # Spreadsheets run a cell that starts as a formula does.
    source = re.sub(r"^(?=[=+\-@\s])", "'", wording.title(report))
    rows = [asdict(row) | {"seconds": " ".join(map(str, row.seconds))} for row in report.results]
    rows += [{"workload": it.workload, "method": it.method, "skipped": it.reason} for it in report.skipped]
    writer = csv.DictWriter(text := io.StringIO(), ["source", *rows[0], "skipped"])
    writer.writeheader()
    writer.writerows({"source": source, **row} for row in rows)
    return text.getvalue().encode(errors="replace")


def _markdown(report: Report) -> bytes:
    blocks = list(map(_literal, wording.preamble(report)))
    for workload in report.workloads:
        rows = [[*wording.cells(row), wording.shares(row)] for row in wording.rows_of(report, workload)]
        blocks += [f"### {wording.heading(report, workload)}", _table([*wording.COLUMNS, ""], rows)]
        blocks += wording.skipped(report, workload)
    if report.layouts:
        blocks += ["### Layouts", _table(wording.LAYOUT_COLUMNS, wording.layout_cells(report))]
    for verdict in report.verdicts:
        blocks.append(wording.advice(report, verdict))
        if verdict.command:
            blocks.append(f"    {verdict.command}")
    for label, messages in (
        ("Note", report.notes),
        ("Warning", report.warnings),
        ("Failed", report.failures + report.unjudged),
    ):
        blocks += [f"**{label}:** {_literal(message)}" for message in messages]
    return ("\n\n".join(blocks) + "\n").encode(errors="replace")


def _table(header: Sequence[str], rows: list[list[str]]) -> str:
    rule = ["---", "---", *["---:"] * (len(header) - 2)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _literal(text: str) -> str:
    return re.sub(
        r"([\\`*_\[\]<>|&~#$!@]|^[-+=]|(?<=\d)[.)](?= ))", r"\\\1", printable(" ".join(text.split()))
    )


_WRITERS: dict[str, Callable[[Report], bytes]] = {
    ".json": _json,
    ".csv": _csv,
    ".md": _markdown,
    ".svg": partial(chart, format="svg"),
    ".png": partial(chart, format="png"),
}
