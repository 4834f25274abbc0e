from typing import TYPE_CHECKING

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
from gridtool.cli.output import print_table, run, say, shape_text
from gridtool.cli.recipe import RecipeCommand
from gridtool.sizes import format_size

if TYPE_CHECKING:
    from gridtool.conversion.changes import Changes

_VERBS = {"converted": "wrote", "appended": "grew", "updated": "updated"}


def _say_changes(changes: "Changes | None") -> None:
    if changes:
        say(f"steps   {changes.steps}")
        say(f"vars    {changes.variables}")


class _FormatOption(click.Option):
    """Its help lists the registry's formats, which are looked up only when the help is shown."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        from gridtool.formats.registry import writable_formats

        names = "|".join(it.name for it in writable_formats())
        suffixes = ", ".join(suffix for it in writable_formats() for suffix in it.suffixes)
        return f"--to [{names}]", f"The layout.  [default: by DEST's suffix: {suffixes}]"


@click.command("convert", cls=RecipeCommand)
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@click.argument("dest")
@click.option("--to", cls=_FormatOption)
@click.option(
    "--access",
    type=click.Choice(["maps", "series", "balanced"]),
    default="maps",
    help="Be fast for whole fields at a few times (default), long histories of a few points, or both.",
)
@click.option("--chunks", metavar="DIM=N,...", multiple=True, help="Explicit chunk lengths; -1 is all of it.")
@click.option(
    "--codec",
    metavar="NAME[:LEVEL]",
    help="lz4, zstd, zlib, pcodec or none; small picks zstd or pcodec for each variable. "
    "The default is lz4, but zlib for NetCDF and zstd in a bucket.",
)
@click.option(
    "--zarr-format", type=click.Choice([3, 2]), default=3, help="3 (default) has shards and checksums."
)
@ref_option
@dialect_options
@max_memory_option
@workers_option
@click.option(
    "--scheduler", metavar="URL", help="Run on this Dask cluster; --max-memory is then for each worker."
)
@click.option("--append", is_flag=True, help="Extend DEST along time, or create it.")
@click.option("--update", is_flag=True, help="Make DEST hold the sources too: add and replace, or create it.")
@click.option("--overwrite", is_flag=True, help="Replace a DEST that gridtool wrote.")
@click.option("--dry-run", is_flag=True, help="Print the plan and write nothing.")
@json_option
def command(**options: Parsed) -> None:
    """Rechunk grids and tables so that they are fast to read.

    SOURCE is NetCDF, GRIB, Zarr, Icechunk, raw, CSV or Parquet; quote a glob.
    Grids may be in a folder or an archive, or at a URL. DEST's suffix names its layout.

    \b
      gridtool convert era5.nc era5.zarr
      gridtool convert 'era5/*.nc' era5.raw --access series --vars t2m,msl
      gridtool convert today.nc era5.zarr --update
      gridtool convert table.csv table.raw --stack 'c*'
    """
    if not options["sources"]:
        raise click.UsageError("Give a SOURCE and a DEST, such as era5.nc era5.zarr.")
    if options["scheduler"]:
        import logging

        # Dask's loggers print pages of tracebacks about a lost scheduler, which we report in a line.
        logging.disable()
    result = run(gridtool.convert, options, "Converting")
    if result.status == "up to date":
        say(f"{result.dest} is up to date")
        _say_changes(result.changes if options["update"] else None)
        return
    is_flat = any(it.chunks is None for it in result.variables)
    passes = {"none": "1", "memory": "2, in memory", "spill": "2, by spill"}
    rows, shows_codecs = [], any(it.codec != result.codec for it in result.variables)
    for it in result.variables:
        layout = it.order if it.chunks is None else shape_text(it.chunks)
        rows.append(
            (it.name, it.dtype, shape_text(it.shape), layout, *[it.codec] * shows_codecs, passes[it.stage])
        )
    layout_columns = ["order" if is_flat else "chunks", *["codec"] * shows_codecs]
    print_table(["variable", "type", "shape", *layout_columns, "passes"], rows)
    values, stored = format_size(result.value_bytes), format_size(result.stored_bytes or 0)
    kind = result.to if is_flat else f"{result.to}, {result.codec}"
    say()
    files = f"{result.sources:,} files, " if result.sources > 1 else ""
    on_disk = f"{format_size(result.source_bytes)} on disk, " if result.source_bytes else ""
    say(f"source  {files}{on_disk}{values} of values")
    _say_changes(result.changes if options["update"] else None)
    if result.status == "planned":
        spill = f", and {format_size(result.spill_bytes)} for a spill" if result.spill_bytes else ""
        say(f"disk    about {stored} for {result.dest} ({kind}){spill}")
        say(f"memory  at most {format_size(result.peak_bytes)}")
    else:
        size = f", {stored}" if result.stored_bytes else ""
        say(f"{_VERBS[result.status]:7} {result.dest} ({kind}){size}")
        say(f"took    {result.seconds:.2f} s, {format_size(result.value_bytes / result.seconds)}/s")
