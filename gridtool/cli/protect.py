import click

import gridtool
from gridtool.cli.options import Parsed, json_option, workers_option
from gridtool.cli.output import run, say
from gridtool.sizes import format_size


@click.command("protect")
@click.argument("path")
@click.option(
    "--overhead",
    type=float,
    metavar="PERCENT",
    help="Size of the parity: 5 to 50, in steps of 5.  [default: 15]",
)
@click.option(
    "--code",
    type=click.Choice(["rs", "lrc"]),
    help="Reed-Solomon, or locally repairable: it reads less to repair, and survives less.  [default: rs]",
)
@workers_option
@json_option
def command(**options: Parsed) -> None:
    """Add parity, so that verify --repair can heal damage.

    \b
      gridtool protect era5.zarr
      gridtool protect photos.pack --overhead 30

    The parity is one file, PATH.parity. convert and pack renew it when they change PATH. A later
    protect keeps the code and overhead unless you give others.
    """
    result = run(gridtool.protect, options, "Protecting")
    state = "is up to date" if result.up_to_date else "written"
    share = result.parity_bytes / result.data_bytes
    say(f"{result.parity} {state}: {format_size(result.parity_bytes)}, {share:.0%} of the dataset")
    say(
        f"It survives the loss of one file or run of bytes up to {format_size(result.survives_file_bytes)}"
        f", or any {result.survives_faults} up to {format_size(result.survives_each_bytes)} each"
    )
    for key in result.too_large:
        say(f"{key} is too large to be rebuilt whole; damage within it can be repaired")
