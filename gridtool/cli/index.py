from functools import partial

import click

import gridtool
from gridtool.cli.options import (
    Parsed,
    SectionedCommand,
    dialect_options,
    format_option,
    json_option,
    workers_option,
)
from gridtool.cli.output import Facts, notes, run, say
from gridtool.sizes import format_size


@click.command("index", cls=SectionedCommand)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--out", metavar="FILE.json", help="Write kerchunk references to NetCDF files here.")
@format_option
@dialect_options
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if an index is missing, stale or damaged.")
@workers_option
@json_option
def command(files: tuple[str, ...], out: str | None, **options: Parsed) -> int:
    """Index text files, so that any record can be read at once.

    Writes FILE.gidx, which remembers the options that you set. FILE is never changed.

    \b
      gridtool index corpus.jsonl
      gridtool index 'shards/*.jsonl' --check
    """
    job = partial(_references, files, out) if out else partial(gridtool.index, files)
    report = run(job, options, "Indexing", _are_indexed)
    for entry in report["files"]:
        _show(entry)
    return 0 if _are_indexed(report) else 1


def _references(files: tuple[str, ...], out: str, **options: Parsed) -> Facts:
    from gridtool.upkeep.references import index_references

    if not out.lower().endswith(".json"):
        raise click.UsageError("--out must end in .json")
    given = {name: it for name, it in options.items() if it is not None}
    if others := given.keys() - {"check", "workers", "progress"}:
        raise click.UsageError(f"--{min(others).replace('_', '-')} is for text; leave it out")
    return {"files": [index_references(files, out, **given)]}


def _are_indexed(report: Facts) -> bool:
    return all(entry["index"] is not None for entry in report["files"])


def _show(entry: Facts) -> None:
    path, records = entry["path"], entry.get("records", 0)
    if entry["index"] is None:
        say(f"{path}: the index is {entry['status']}; run without --check to build it")
        return
    if entry.get("kind") == "references":
        say(f"{path}: {entry['status']}, {format_size(entry['index_bytes'])} of kerchunk references")
        notes(entry["notes"])
        return
    table, columns = "", entry["columns"]
    if entry["delimiter"] is not None:
        header = "a header" if entry["header"] else "no header"
        table = f", delimiter {entry['delimiter']!r}, {columns:,} column{'s' * (columns != 1)}, {header}"
    status = "up to date" if entry["status"] == "current" else entry["status"]
    say(
        f"{path}: {records:,} record{'s' * (records != 1)} in {format_size(entry['bytes'])} "
        f"({entry['format']}, {entry['encoding']}{table}); "
        f"index {status}: {entry['index']} ({format_size(entry['index_bytes'])})"
    )
    notes(entry["notes"])
