from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import gridtool
from gridtool.cli.options import json_option, workers_option
from gridtool.cli.output import note, print_json, print_table, progress_bar, say
from gridtool.sizes import format_size

if TYPE_CHECKING:
    from gridtool.benchmark.record import Report, Result

_FIGURES = ("median", "spread", "throughput", "speed-up", "memory")


@click.command("bench")
@click.argument("sources", metavar="[SOURCE]", nargs=-1)
@click.option("--workload", multiple=True, metavar="NAMES", help="window, series.  [default: all]")
@click.option(
    "--method",
    multiple=True,
    metavar="NAMES",
    help="What to time beside traditional: netcdf, direct, chunked, mmap, cached.  [default: all]",
)
@click.option("--steps", default=24, show_default=True, metavar="N", help="Time steps in a window.")
@click.option("--repeat", default=3, show_default=True, metavar="N", help="Samples to take for each row.")
@click.option("--seed", default=0, show_default=True, metavar="N", help="The same seed gives the same reads.")
@workers_option
@json_option
def command(sources: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Time traditional, chunked, mmap and cached reads.

    SOURCE is a NetCDF file; without one, synthetic data is used. Exits 1 if the methods' values differ.

    \b
      gridtool bench
      gridtool bench era5.nc --workload window --method chunked,mmap
    """
    with progress_bar("Timing") as progress:
        report = gridtool.bench(sources or None, progress=progress, **options)
    if as_json:
        print_json(report.to_json())
    else:
        _print_report(report)
    for message in report.notes:
        note(message)
    for row in report.results:
        if row.mismatch:
            note(f"{row.workload}:{row.method}:{row.state}: {row.mismatch} from traditional's", label="error")
    return 0 if report.ok else 1


def _print_report(report: Report) -> None:
    name = ", ".join(report.source["paths"]) or "Synthetic data"
    say(f"{name}: {format_size(report.source['stored_bytes'])} on {report.source['filesystem']}")
    say("Workers: {workers}. Samples a row: {repeat}.".format_map(report.settings))
    for workload, description in report.workloads.items():
        rows = [row for row in report.results if row.workload == workload]
        say()
        say(f"{workload}: {description}, {format_size(rows[0].bytes)}")
        print_table(("state", "method", *_FIGURES), map(_cells, rows), numeric=_FIGURES)
    if report.layouts:
        say()
        print_table(
            ("layout", "access", "size", "conversion"),
            [
                (it.format, it.access, format_size(it.stored_bytes), _time(it.convert_s))
                for it in report.layouts
            ],
            numeric=("size", "conversion"),
        )


def _cells(row: Result) -> tuple[str, ...]:
    spread = (max(row.seconds) - min(row.seconds)) / 2 / row.median_s
    speedup = f"{row.speedup:,.0f}x" if row.speedup >= 100 else f"{row.speedup:.1f}x"
    return (
        "not cold" if row.evicted is False else row.state,
        row.method,
        _time(row.median_s),
        f"±{spread:.0%}" if len(row.seconds) > 1 else "",
        f"{format_size(row.bytes / row.median_s)}/s",
        "WRONG" if row.mismatch else speedup,
        format_size(row.peak_rss_bytes),
    )


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
