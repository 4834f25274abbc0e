import signal
from functools import partial

import click

import gridtool
from gridtool.cli.options import (
    Parsed,
    index_dir_option,
    json_option,
    ref_option,
    seed_option,
    setting,
    steps_option,
    workers_option,
)
from gridtool.cli.output import note, print_json, print_table, progress_bar, say


@click.command("bench")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option(
    "--workload",
    multiple=True,
    metavar="NAMES",
    help="Grids: window, series, region, random, rollout. Text: random, batched, sequential."
    " Small files: shuffled, sequential. By itself, on any source: epoch.  [default: all but epoch]",
)
@click.option(
    "--method",
    multiple=True,
    metavar="NAMES",
    help="What to time beside traditional. Grids: netcdf, cfgrib, xarray, direct, indexed, chunked, small,"
    " mmap, cached. Text: offsets, pandas, pyarrow, dask, mmap."
    " Small files: threads, pack. Epoch: threads, prefetch, cached."
    "  [default: all]",
)
@steps_option
@setting("--compute-ms", 50.0, "MS", "The model's time for a step or batch.")
@click.option("--repeat", type=int, metavar="N", help="Samples for each row.  [default: by --budget]")
@click.option(
    "--budget",
    type=float,
    metavar="SECONDS",
    help="Stop repeating a method on a workload after this long."
    "  [default: 1.5, shared among the workloads of a brief run; none with --repeat]",
)
@click.option(
    "--limit",
    metavar="SIZE",
    help="Time only this much of the data."
    "  [default: grids 100MB and text 20MB, or 500MB and 50MB with --require; small files and epoch 100MB]",
)
@seed_option
@ref_option
@index_dir_option
@workers_option
@click.option("--work-dir", metavar="DIR", help="Keep the converted copies here, and reuse them.")
@click.option("--export", multiple=True, metavar="FILE", help="Also write .json, .csv, .md, .svg or .png.")
@click.option("--require", multiple=True, metavar="GATE", help="A least speed-up: 'window:mmap:warm>=10'.")
@click.option("--baseline", metavar="FILE", help="Fail if speed-ups fall below those in this JSON export.")
@click.option("--tolerance", type=float, metavar="PERCENT", help="How far they may fall.  [default: 25]")
@json_option
def command(sources: tuple[str, ...], as_json: bool, **options: Parsed) -> int:
    """Time ways to read your data, and say whether converting pays.

    SOURCE is NetCDF or GRIB (one file or many), Zarr, raw, text, a pack or a folder of small files.
    Without one, synthetic data is used. Exits 1 if the methods' values differ or a gate is missed.

    \b
      gridtool bench
      gridtool bench 'era5/*.nc' --workload window --export chart.png
      gridtool bench corpus.jsonl --require 'batched:mmap:warm>=10'
    """
    from gridtool.benchmark import wording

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
        for line in wording.summary(report):
            say(line, wrap=False)
        for workload in report.workloads:
            say()
            say(wording.heading(report, workload))
            for line in wording.bar_table(wording.rows_of(report, workload)):
                say(line, wrap=False)
        for line in wording.skipped_methods(report):
            say(line)
        if report.layouts:
            say()
            print_table(
                wording.LAYOUT_COLUMNS, wording.layout_cells(report), numeric=wording.LAYOUT_COLUMNS[2:]
            )
        for line in wording.long_commands(report):
            say(line, wrap=False)
    errors = report.failures + report.unjudged
    for label, messages in (("note", report.notes), ("warning", report.warnings), ("error", errors)):
        for message in messages:
            note(message, label)
    return 2 if report.unjudged else 1 if report.failures else 0
