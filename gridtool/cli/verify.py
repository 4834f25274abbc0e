from typing import Any

import click

import gridtool
from gridtool.cli.dialect import dialect_options
from gridtool.cli.options import json_option, max_memory_option, recipe_options, workers_option
from gridtool.cli.output import note, print_json, progress_bar, say
from gridtool.sizes import format_size


@click.command("verify")
@click.argument("path")
@click.option("--against", metavar="SOURCE", multiple=True, help="Also compare every value with these files.")
@recipe_options
@dialect_options
@max_memory_option
@workers_option
@json_option
def command(as_json: bool, **options: Any) -> int:
    """Check a dataset's checksums and completeness. Exits 1 on damage.

    \b
      gridtool verify era5.zarr
      gridtool verify era5.zarr --against 'era5/*.nc'

    A store remembers how its values were chosen. For a NetCDF file, repeat those options of convert here.
    """
    with progress_bar("verifying") as progress:
        result = gridtool.verify(**options, progress=progress)
    for message in result.notes:
        note(message)
    if as_json:
        print_json(result)
    elif result.ok:
        what = f"{result.compared_variables} variables" if result.compared_variables else "its files"
        compared = f", and {what} equal their sources" * bool(options["against"])
        say(f"{result.path} is sound: {format_size(result.checked_bytes)} checked{compared}")
    else:
        for problem in result.problems:
            say(f"{result.path}: {problem.message}")
    return 0 if result.ok else 1
