from __future__ import annotations

import math
import textwrap
from typing import TYPE_CHECKING

import click

import gridtool
from gridtool.cli.options import (
    Parsed,
    json_option,
    ref_option,
    seed_option,
    setting,
    steps_option,
    workers_option,
)
from gridtool.cli.output import print_table, run, say, shape_text
from gridtool.cli.recipe import RecipeCommand
from gridtool.sizes import format_size

if TYPE_CHECKING:
    from gridtool.benchmark.tuning.run import Candidate, Tuning

_WIDTH = 80
_FASTEST_SHOWN, _WORKLOADS_SHOWN = 6, 3


@click.command("tune", cls=RecipeCommand)
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "--access",
    type=click.Choice(["maps", "series", "balanced"]),
    help="The reads to be fast for.  [default: maps]",
)
@click.option(
    "--workload",
    metavar="NAME[=WEIGHT],...",
    multiple=True,
    help="In place of --access, a mix of window, series, region, random, rollout and scan.",
)
@steps_option
@setting(
    "--bandwidth",
    "1GB",
    "SIZE",
    "What your storage delivers in a second; 0 for data that stays in the page cache.",
)
@seed_option
@ref_option
@workers_option
@json_option
def command(**options: Parsed) -> None:
    """Find the fastest chunks and codec for your reads.

    Times them on a sample of SOURCE, and prints the convert command for the winner.

    \b
      gridtool tune era5.nc --access series
      gridtool tune 'era5/*.nc' --workload window=3,series=1 --bandwidth 200MB
    """
    result = run(gridtool.tune, options, "Tuning")
    _print_candidates(result)
    say()
    for paragraph in _explanation(result):
        for line in textwrap.wrap(paragraph, _WIDTH):
            say(line)
    say()
    _print_command(result.command)


def _print_candidates(result: Tuning) -> None:
    shown = [
        it
        for rank, it in enumerate(result.candidates)
        if rank < _FASTEST_SHOWN or it.best_trade_off or it.default_for or it is result.chosen
    ]
    workloads = sorted(result.mix, key=lambda name: -result.mix[name])[:_WORKLOADS_SHOWN]

    def row(it: Candidate) -> list[str]:
        marks = (">" if it is result.chosen else " ") + ("*" if it.best_trade_off else " ")
        chunks = "x".join(map(str, it.chunks)) + (f" ({it.default_for})" if it.default_for else "")
        times = [_duration(it.seconds[name]) for name in workloads]
        return [
            f"{marks} {chunks}",
            it.codec,
            format_size(it.stored_bytes),
            *times,
            f"{it.relative_time:.2f}x",
        ]

    numeric = ["size", *workloads, "mix"]
    print_table(["   chunks", "codec", *numeric], map(row, shown), numeric)
    legend = "> chosen  * best trade-off  (name) convert's default"
    say(f"{len(shown)} of the {len(result.candidates)} tried.  {legend}")


def _explanation(result: Tuning) -> list[str]:
    count, share = len(result.variables), math.prod(result.sample_shape) / math.prod(result.shape)
    sample = "all" if share == 1 else f"the middle {shape_text(result.sample_shape)} ({100 * share:.2g}%)"
    whom = "it" if count == 1 else f"the {count} variables of that shape and type"
    storage = f"storage at {format_size(result.bandwidth)}/s" if result.bandwidth else "nothing for storage"
    mix = ", ".join(f"{name}={weight:g}" for name, weight in result.mix.items())
    chosen, default = result.chosen, result.default
    verdict = (
        f"The default is within {default.relative_time - 1:.0%} of the fastest, so keep it:"
        if chosen is default
        else f"This takes {chosen.relative_time / default.relative_time:.0%} of the default's time"
        f" and {chosen.stored_bytes / default.stored_bytes:.0%} of its space:"
    )
    readers = "Besides gridtool, --codec small is read by zarr-python and xarray, with the pcodec package."
    return [
        f"Sampled {sample} of {', '.join(result.sampled)}, of shape {shape_text(result.shape)}"
        f" ({', '.join(result.dims)}). Chunks cut from the sample stand in for every chunk of {whom},"
        f" {format_size(result.value_bytes)} of values. Times are for reads at that full size,"
        f" plus {storage} (--bandwidth). The mix is {mix}.",
        *[readers] * (chosen.codec == "small"),
        verdict,
    ]


def _duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms" if seconds >= 9.995e-4 else f"{seconds * 1e6:.0f} us"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds / 3600:.3g} h"


def _print_command(words: list[str]) -> None:
    line = " "
    for word in words:
        if line.strip() and len(f"{line} {word} \\") > _WIDTH:
            say(f"{line} \\", wrap=False)
            line = "   "
        line += f" {word}"
    say(line, wrap=False)
