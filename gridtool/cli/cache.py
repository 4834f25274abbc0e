import click

import gridtool
from gridtool.cli.options import Parsed, json_option, ref_option, seed_option, setting, workers_option
from gridtool.cli.output import Facts, print_table, run, say
from gridtool.cli.recipe import RecipeCommand, click_option
from gridtool.recipe.option import declared_options
from gridtool.sizes import format_size

_cache_dir_option = click.option(
    "--cache-dir",
    metavar="DIR",
    callback=lambda context, option, value: True if value is None else value,
    help="The disk tier's folder.  [default: in the user's cache folder]",
)
_source_argument = click.argument("source", nargs=-1, required=True, metavar="SOURCE...")


@click.group("cache")
def command() -> None:
    """Manage and size the disk cache.

    The disk tier is a folder of decoded chunks, which open_grid(cache_dir=...) reads in place of a slow disk
    or a bucket.

    \b
      gridtool cache warm s3://archive/era5.zarr --vars t2m --sel time=2020
      gridtool cache prune --older-than 30d --max-size 100GB
    """


@command.command()
@_cache_dir_option
@json_option
def status(**options: Parsed) -> None:
    """Show what the disk tier and the rest of the cache folder hold."""
    result = run(gridtool.cache_status, options)
    datasets: Facts = {it.folder: it for it in result.datasets}
    for title, found in ("dataset", datasets), ("other", {it.name: it for it in result.others}):
        if rows := [
            (it.name or key, f"{it.entries:,}", format_size(it.nbytes), it.last_used[:16].replace("T", " "))
            for key, it in found.items()
        ]:
            print_table([title, "entries", "size", "last used (UTC)"], rows, numeric=["entries", "size"])
    say(f"{result.folder} holds {format_size(result.nbytes)}")


@command.command(cls=RecipeCommand)
@_source_argument
@click.option("--decode/--no-decode", default=True, help="Physical values (default), or stored ones.")
@_cache_dir_option
@setting("--cache-dir-size", "10GB", "SIZE", "The folder's bound. Give open_grid the same.")
@ref_option
@workers_option
@json_option
def warm(**options: Parsed) -> None:
    """Stage a selection for a later open_grid(SOURCE, cache_dir=...).

    --vars, --sel and --isel say what to stage. Give open_grid the same other options for choosing values.
    """
    result = run(gridtool.cache_warm, options, "Warming")
    fetched = f"{result.fetched_entries:,} of {result.entries:,} entries fetched"
    say(f"staged {format_size(result.nbytes)} of {result.source} in {result.cache_dir}; {fetched}")


@command.command()
@click.option("--older-than", metavar="AGE", help="Remove what has gone unused this long, such as 30d.")
@click.option("--max-size", metavar="SIZE", help="Remove what was used longest ago, down to this size.")
@click.option("--force", is_flag=True, help="Also unfinished uploads, and indexes that remember options.")
@_cache_dir_option
@json_option
def prune(**options: Parsed) -> None:
    """Remove what gridtool put in the cache folder, and nothing else."""
    result = run(gridtool.cache_prune, options)
    removed, kept = format_size(result.removed_bytes), format_size(result.kept_bytes)
    say(f"removed {removed}; {result.folder} holds {kept}")


@command.command(params=[click_option(declared_options()["overlap"], "Options")])
@_source_argument
@setting("--workload", "random", "NAME", "window, series, region, random or rollout, as in bench.")
@setting("--steps", 24, "N", "The workload's length in time, as in bench.")
@setting("--reads", 1000, "N", "Reads to replay, after as many to warm up.")
@click.option("--sizes", metavar="A,B", multiple=True, help="Tier sizes.  [default: from none to all of it]")
@click.option("--target-wait-ms", type=float, metavar="MS", help="The longest mean wait for a read.")
@setting("--reads-per-month", 1e6, "N", "How often it is read.")
@setting("--tier-latency-ms", 0.2, "MS", "Wait for the tier.")
@setting("--tier-speed", "1GB", "SIZE", "Bytes a second from the tier.")
@setting("--tier-price", 0.08, "PRICE", "For a GB of tier, a month.")
@setting("--origin-latency-ms", 30.0, "MS", "Wait for the origin.")
@setting("--origin-speed", "100MB", "SIZE", "Bytes a second from the origin.")
@setting("--request-price", 0.0004, "PRICE", "For 1,000 requests.")
@setting("--transfer-price", 0.0, "PRICE", "For a GB from the origin.")
@ref_option
@seed_option
@_cache_dir_option
@json_option
def plan(**options: Parsed) -> None:
    """Estimate hit rate, wait and monthly cost at several tier sizes.

    Reads no values. The default prices, latencies and speeds are only examples.
    """
    result = run(gridtool.cache_plan, options)
    target = options["target_wait_ms"]
    mark = "cheapest" if target is None else f"cheapest within {target:g} ms"
    header = ["tier", "hit rate", "wait a read", "cost a month"]
    rows = []
    for it in result.sizes:
        figures = f"{it.hit_rate:.0%}", f"{it.wait_ms:,.1f} ms", f"{it.monthly_cost:,.2f}"
        rows.append((format_size(it.nbytes), *figures, mark if it is result.best else ""))
    print_table([*header, ""], rows, numeric=header)
    if result.best is None:
        say(f"no size keeps the wait within {target:g} ms")
    whole, held = format_size(result.decoded_bytes), format_size(result.cached_bytes)
    say(f"{result.source} takes {whole} in the tier, which now holds {held} of it")
