import click

import gridtool
from gridtool.cli.options import json_option, setting
from gridtool.cli.output import print_json, progress_bar, say
from gridtool.sizes import format_size


@click.command("sample")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False))
@setting("--size", "100MB", "SIZE", "Rough total to write.")
@setting("--seed", 0, "N", "The same seed gives the same data.")
@json_option
def command(folder: str, size: str, seed: int, as_json: bool) -> None:
    """Write synthetic data to try gridtool on.

    DIR gets grid.nc, table.csv, corpus.jsonl and images/. The grid is ERA5-like, and has 721 x 1440 points
    from --size 400MB up. No existing file is replaced.

    \b
      gridtool sample data
      gridtool sample data --size 1.6GB
    """
    with progress_bar("Writing") as progress:
        files = gridtool.sample(folder, size=size, seed=seed, progress=progress)
    if as_json:
        print_json({"files": [vars(file) | {"path": str(file.path)} for file in files]})
        return
    for file in files:
        say(f"{file.path}: {format_size(file.bytes)}{'' if file.written else ', already there'}")
