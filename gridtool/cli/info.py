import click

import gridtool
from gridtool.cli.info_lines import overview, print_stats
from gridtool.cli.options import (
    Parsed,
    index_dir_option,
    json_option,
    max_memory_option,
    ref_option,
    workers_option,
)
from gridtool.cli.output import Facts, print_table, run, say, shape_text
from gridtool.cli.recipe import RecipeCommand
from gridtool.sizes import format_size

_ADVICE = {
    "maps": "maps; for point histories, convert with --access series",
    "series": "series; for whole fields, convert with --access maps",
    "balanced": "maps and series about equally",
    "neither": "neither maps nor series; convert with --access",
}


@click.command("info", cls=RecipeCommand)
@click.argument("path", nargs=-1, required=True)
@click.option(
    "--stats", is_flag=True, help="Read the values, for their minimum, mean, maximum and share missing."
)
@ref_option
@index_dir_option
@max_memory_option
@workers_option
@json_option
def command(**options: Parsed) -> None:
    """Show what a dataset holds, when and where.

    PATH is NetCDF (one file or many), GRIB, an index, Zarr, Icechunk, raw, a text file or a pack.
    For a grid, it also says which reads the layout favours.

    \b
      gridtool info era5.nc
      gridtool info era5.zarr --json
      gridtool info era5.zarr --stats --sel time=2020-01
    """
    found = run(gridtool.info, options, "Reading" if options["stats"] else "")
    if "variables" in found:
        _print_grid(found)
    else:
        for key, value in found.items():
            if value is not None and key != "notes":
                say(f"{key.replace('_', ' '):<12} {format_size(value) if key.endswith('bytes') else value}")


def _print_grid(found: Facts) -> None:
    values = format_size(found["value_bytes"])
    stored = f"{format_size(found['stored_bytes'])} on disk, " if found["stored_bytes"] else ""
    say(f"{found['path']}: {found['kind']}, {stored}{values} of values")
    for folder, count in found.get("points_at", {}).items():
        say(f"points at {count:,} file{'s' * (count != 1)} in {folder}")
    if "snapshot" in found:
        say(f"snapshot: {found['snapshot']}")
    lengths = (f"{dim}={length}" for dim, length in found["dims"].items())
    say(f"dimensions: {', '.join(lengths) or 'none'}")
    for line in overview(found):
        say(line)
    say()
    if "stats" in found:
        print_stats(found)
        return
    rows, codec = [], ["codec"] if any("codec" in it for it in found["variables"].values()) else []
    for name, it in found["variables"].items():
        chunks = shape_text(it["chunks"]) if it["chunks"] else "-"
        storage = [chunks, *(it.get(key, "") for key in codec)]
        rows.append((name, it["dtype"], ", ".join(it["dims"]), *storage, it["attrs"].get("units", "")))
    rows += [
        (name, kind, "(not readable)", "", "", *[""] * len(codec))
        for name, kind in found["unreadable"].items()
    ]
    print_table(["variable", "type", "dimensions", "chunks", *codec, "units"], rows)
    if found["favours"]:
        name = max(found["fields"], key=lambda name: found["variables"][name]["bytes"])
        say()
        say(f"favours {_ADVICE[found['favours']]}")
        for label, key in (("one step", "map_read"), ("one point's history", "series_read")):
            wanted, touched = map(format_size, found["variables"][name][key].values())
            say(f"  {label} of {name} is {wanted}, and touches {touched}")
