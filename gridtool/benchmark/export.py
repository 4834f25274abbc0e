"""A report as a file. The suffix chooses the format."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gridtool.benchmark import wording
from gridtool.benchmark.record import Report
from gridtool.errors import GridtoolError
from gridtool.extras import how_to_get
from gridtool.io.atomic import replacing
from gridtool.printing import printable

_COLOURS = {"cold": "#2b6cb0", "not cold": "#999999", "warm": "#ed8936"}


def check_export(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse now what would fail, or lose data, after minutes of timing."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise GridtoolError(f"--export {path}: the name must end in {', '.join(_WRITERS)}")
    if suffix in (".svg", ".png") and not find_spec("matplotlib"):
        raise GridtoolError(f"--export {path}: charts need {how_to_get('matplotlib')}")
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
    for row in rows:
        careful: Any = row.pop("over_careful") or {}
        row |= {"careful": careful.get("over"), "careful_speedup": careful.get("speedup")}
        row["careful_speedup_error"] = careful.get("error")
    rows += [{"workload": it.workload, "method": it.method, "skipped": it.reason} for it in report.skipped]
    names = ["source", *rows[0]]
    names.insert(names.index("mismatch") + 1, "skipped")  # columns keep their places, so new ones follow it
    writer = csv.DictWriter(text := io.StringIO(), names)
    writer.writeheader()
    writer.writerows({"source": source, **row} for row in rows)
    return text.getvalue().encode(errors="replace")


def _markdown(report: Report) -> bytes:
    blocks = list(map(_literal, wording.preamble(report)))
    if report.verdicts:
        cells = list(map(wording.summary_cells, report.verdicts))
        blocks += [*wording.summary_scope(report), _table(wording.SUMMARY_COLUMNS, cells)]
    for verdict in report.verdicts:
        if (remark := wording.remarks(verdict)) or verdict.command:
            blocks.append(f"For {verdict.workload}: {remark}".rstrip())
        if verdict.command:
            blocks.append(f"    {verdict.command}")
    blocks += wording.skipped_workloads(report)
    for workload in report.workloads:
        rows = [[*wording.cells(row), wording.shares(row)] for row in wording.rows_of(report, workload)]
        blocks += [f"### {wording.heading(report, workload)}", _table([*wording.COLUMNS, ""], rows)]
    blocks += wording.skipped_methods(report)
    if report.layouts:
        blocks += ["### Layouts", _table(wording.LAYOUT_COLUMNS, wording.layout_cells(report))]
    errors = report.failures + report.unjudged
    for label, messages in ("Note", report.notes), ("Warning", report.warnings), ("Failed", errors):
        blocks += [f"**{label}:** {_literal(message)}" for message in messages]
    return ("\n\n".join(blocks) + "\n").encode(errors="replace")


def _chart(report: Report, format: str) -> bytes:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    height = 1.2 + 0.55 * len(report.workloads) + 0.19 * len(report.results)
    figure = Figure(figsize=(8, height), layout="constrained")
    panels = figure.subplots(len(report.workloads), sharex=True, squeeze=False)[:, 0]
    speedups = [row.speedup for row in report.results]
    for workload, panel in zip(report.workloads, panels, strict=True):
        rows = wording.rows_of(report, workload)
        methods = list(dict.fromkeys(row.method for row in rows))
        for row in rows:
            y = methods.index(row.method) + (-0.2 if row.state == "cold" else 0.2)
            # On a logarithmic axis only 1x is a true origin, so slower methods point left.
            panel.barh(y, row.speedup - 1, 0.38, left=1, color=_COLOURS[wording.state(row)])
            careful = (
                f", {wording.gain(it)} {it.over}"
                if (it := row.over_careful) and it.over != row.method
                else ""
            )
            label = f" {wording.speedup(row)}  ({wording.duration(row.median_s)}{careful})"
            panel.text(max(row.speedup, 1), y, label, va="center", fontsize=8)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_yticks(range(len(methods)), methods)
        panel.set(xscale="log", ylim=(len(methods) - 0.4, -0.6))
        panel.set_title(wording.heading(report, workload), loc="left", fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
    least, most = 0.8 * min(speedups), max(*speedups, 10)
    panels[-1].set(
        xlim=(least, most * (most / least) ** 0.6), xlabel="speed-up over traditional (median time)"
    )
    panels[-1].xaxis.set_major_formatter("{x:g}x")
    panels[-1].tick_params(which="minor", labelbottom=False)
    states = dict.fromkeys(map(wording.state, report.results))
    patches = [Patch(color=_COLOURS[state], label=state) for state in states]
    figure.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False)
    lines = wording.preamble(report)
    figure.suptitle("\n".join(textwrap.fill(line, 80) for line in lines), fontsize=11, parse_math=False)
    figure.savefig(image := io.BytesIO(), format=format, dpi=130)
    return image.getvalue()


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
    ".svg": partial(_chart, format="svg"),
    ".png": partial(_chart, format="png"),
}
