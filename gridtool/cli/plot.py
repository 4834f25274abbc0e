from pathlib import Path

import click

import gridtool
from gridtool.cli.options import Parsed, ref_option
from gridtool.cli.output import notes, say
from gridtool.cli.recipe import RecipeCommand


def _is_source(word: str, first: str) -> bool:
    """A bare folder name is a variable, as in `t2m/*.nc t2m`."""
    has_same_suffix = Path(word).suffix and Path(word).suffix == Path(first).suffix
    return bool(has_same_suffix) or "://" in word or word.endswith("/") or Path(word).is_file()


@click.command("plot", cls=RecipeCommand)
@click.argument("words", nargs=-1, required=True, metavar="PATH... [VARIABLE]")
@click.option("--out", metavar="FILE", help="Write a .png or .svg file instead.")
@click.option("--width", type=int, metavar="N", help="Columns to fit in.  [default: the terminal's]")
@click.option("--height", type=int, metavar="N", help="Lines to fit in.  [default: the terminal's]")
@click.option("--color/--no-color", default=None, help="[default: in a terminal, unless NO_COLOR is set]")
@ref_option
def command(words: tuple[str, ...], **options: Parsed) -> None:
    """Draw a map, or the histories of some points.

    VARIABLE may be a stack's channel. The first slice is drawn; --sel and --isel choose another.

    \b
      gridtool plot era5.nc t2m --sel time=2020-01-02T12
      gridtool plot era5.nc t2m --points stations.csv
      gridtool plot era5.nc t2m --out map.png
    """
    has_variable = len(words) > 1 and not _is_source(words[-1], words[0])
    paths, variable = (words[:-1], words[-1]) if has_variable else (words, None)
    drawn = gridtool.plot(paths, variable, **options)
    notes(drawn.notes)
    if options["out"]:
        say(drawn.text)
    else:
        click.echo(drawn.text, color=True)
