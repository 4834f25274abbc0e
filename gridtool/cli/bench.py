from __future__ import annotations

import signal
from functools import partial
from typing import TYPE_CHECKING

import click

import gridtool
from gridtool.cli.options import Parsed, json_option, workers_option
from gridtool.cli.output import note, print_json, print_table, progress_bar, say

if TYPE_CHECKING:
    from gridtool.benchmark.record import Report, Result

_WIDTH = 80
_EIGHTHS = " ▏▎▍▌▋▊▉"


@click.command("bench")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option(
    "--workload",
    multiple=True,
    metavar="NAMES",
    help="Grids: window, series, region, random, rollout. Text: random, batched, sequential."
    " Small files: shuffled, sequential. By itself, on a grid or pack: epoch.  [default: all but epoch]",
)
@click.option(
    "--method",
    multiple=True,
    metavar="NAMES",
    help="What to time beside traditional. Grids: netcdf, direct, chunked, mmap, cached."
    " Text: pandas, pyarrow, dask, mmap, cached. Small files: threads, pack. Epoch: prefetch, cached."
    "  [default: all]",
)
@click.option("--steps", default=24, show_default=True, metavar="N", help="Time steps in a window.")
@click.option(
    "--compute-ms",
    default=50.0,
    show_default=True,
    metavar="MS",
    help="The model's time for a step or batch.",
)
@click.option("--repeat", type=int, metavar="N", help="Samples for each row.  [default: 2 to 5, by --budget]")
@click.option(
    "--budget",
    type=float,
    metavar="SECONDS",
    help="Stop repeating a method on a workload after this long.  [default: 1.5; none with --repeat]",
)
@click.option(
    "--limit",
    metavar="SIZE",
    help="Time only this much of the data.  [default: 500MB; text 50MB; small files and epoch 100MB]",
)
@click.option("--seed", default=0, show_default=True, metavar="N", help="The same seed gives the same reads.")
@workers_option
@click.option("--work-dir", metavar="DIR", help="Keep the converted copies here, and reuse them.")
@click.option("--export", multiple=True, metavar="FILE", help="Also write .json, .csv, .md, .svg or .png.")
@click.option("--require", multiple=True, metavar="GATE", help="A least speed-up: 'window:mmap:warm>=10'.")
@click.option("--baseline", metavar="FILE", help="Fail if speed-ups fall below those in this JSON export.")
@click.option("--tolerance", type=float, metavar="PERCENT", help="How far they may fall.  [default: 25]")
@json_option
def command(sources: tuple[str, ...], as_json: bool, **options: Parsed) -> int:
    """Time ways to read your data, and say whether converting pays.

    SOURCE is NetCDF (one file or many), Zarr, raw, text, a pack or a folder of small files. Without one,
    synthetic data is used. Exits 1 if the methods' values differ or a gate is missed.

    \b
      gridtool bench
      gridtool bench 'era5/*.nc' --workload window --export chart.png
      gridtool bench corpus.jsonl --require 'batched:mmap:warm>=10'
    """
    # A cancelled CI job or a closed terminal then removes the copies, as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
            click.get_current_context().call_on_close(partial(signal.signal, number, signal.SIG_DFL))
    with progress_bar("Timing") as progress:
        report = gridtool.bench(sources or None, progress=progress, **options)
    if as_json:
        print_json(report.to_json())
    else:
        _print_report(report)
    errors = report.failures + report.unjudged
    for label, messages in (("note", report.notes), ("warning", report.warnings), ("error", errors)):
        for message in messages:
            note(message, label)
    return 2 if report.unjudged else 1 if report.failures else 0


def _print_report(report: Report) -> None:
    from gridtool.benchmark import wording

    for line in wording.preamble(report):
        say(line)
    for workload in report.workloads:
        say()
        say(wording.heading(report, workload))
        for line in _table(wording.rows_of(report, workload)):
            say(line, wrap=False)
        for line in wording.skipped(report, workload):
            say(line)
    if report.layouts:
        say()
        print_table(wording.LAYOUT_COLUMNS, wording.layout_cells(report), numeric=wording.LAYOUT_COLUMNS[2:])
        say()
    for verdict in report.verdicts:
        say(wording.advice(report, verdict))
        if verdict.command:
            say(f"  {verdict.command}", wrap=False)


def _table(rows: list[Result]) -> list[str]:
    """Laid out by hand, so that the bars take exactly the room that the figures leave."""
    from gridtool.benchmark import wording

    columns = list(zip(wording.COLUMNS, *map(wording.cells, rows), strict=True))
    for title, shares in (("wait", [it.wait_share for it in rows]), ("hits", [it.hit_rate for it in rows])):
        if any(share is not None for share in shares):
            columns.append((title, *("" if share is None else f"{share:.0%}" for share in shares)))
    padded = [
        [(str.ljust if number < 2 else str.rjust)(cell, max(map(len, column))) for cell in column]
        for number, column in enumerate(columns)
    ]
    header, *lines = map(" ".join, zip(*padded, strict=True))
    room = max(0, _WIDTH - len(header) - 1)
    for number, row in enumerate(rows):
        fastest = max(it.speedup for it in rows if it.state == row.state)
        whole, eighths = divmod(round(8 * room * row.speedup / fastest), 8)
        lines[number] = f"{lines[number]} {'█' * whole}{_EIGHTHS[eighths]}".rstrip()
    return [header, *lines]
