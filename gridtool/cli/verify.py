import click

import gridtool
from gridtool.cli.options import (
    Parsed,
    dialect_options,
    json_option,
    max_memory_option,
    ref_option,
    workers_option,
)
from gridtool.cli.output import run, say
from gridtool.cli.recipe import RecipeCommand
from gridtool.sizes import format_size


@click.command("verify", cls=RecipeCommand)
@click.argument("path", nargs=-1, required=True)
@click.option(
    "--against", metavar="SOURCE", multiple=True, help="Also compare the part that these files cover."
)
@click.option(
    "--require",
    metavar="RULE",
    multiple=True,
    help="Exit 1 unless this holds: no-gaps, age<=2d, [VAR:]missing<=1%, VAR:range=180..340, compared>=100%.",
)
@click.option("--repair", is_flag=True, help="Heal damage from the parity that protect made.")
@click.option(
    "--changed",
    is_flag=True,
    help="Check only the files that changed, and the tenth of the dataset that has gone longest unchecked.",
)
@ref_option
@dialect_options
@max_memory_option
@workers_option
@json_option
def command(**options: Parsed) -> int:
    """Check a dataset's checksums and completeness.

    PATH is Zarr, raw, NetCDF, a pack or an indexed text file. Exits 1 on damage. With --require, it may
    be any source, or several.

    \b
      gridtool verify era5.zarr
      gridtool verify era5.zarr --against 'era5/*.nc'
      gridtool verify era5.zarr --require no-gaps --require 't2m:range=180..340'
      gridtool verify era5.zarr --repair

    A store remembers how its values were chosen. A NetCDF file does not, so with --against, repeat
    the options that convert had.
    """
    options["against"] = options["against"] or None
    result = run(gridtool.verify, options, "Verifying", lambda it: it.ok)
    for key in result.repaired:
        say(f"{result.path}: repaired {key}")
    if result.ok:
        what = f"{result.compared_variables} variables" if result.compared_variables else "its files"
        compared = f", and {what} equal their sources" * bool(options["against"])
        if result.coverage and result.coverage.share < 1:
            compared += f", which cover {result.coverage}"
        # The size of a store on a web server is not known.
        is_unknown = not result.checked_bytes and "://" in result.path
        amount = "all" if is_unknown else format_size(result.checked_bytes)
        say(f"{result.path} is sound: {amount} checked{compared}")
        if result.requirements:
            say(f"{result.path} meets {', '.join(result.requirements)}")
    else:
        for problem in result.problems:
            say(f"{result.path}: {problem.message}")
    return 0 if result.ok else 1
