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
@format_option
@dialect_options
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if an index is missing, stale or damaged.")
@workers_option
@json_option
def command(files: tuple[str, ...], **options: Parsed) -> int:
    """Index text files, so that any record can be read at once.

    Writes FILE.gidx, which remembers the options that you set. FILE is never changed.

    \b
      gridtool index corpus.jsonl
      gridtool index 'shards/*.jsonl' --check
    """
    report = run(partial(gridtool.index, files), options, "Indexing", _are_indexed)
    for entry in report["files"]:
        _show(entry)
    return 0 if _are_indexed(report) else 1


def _are_indexed(report: Facts) -> bool:
    return all(entry["index"] is not None for entry in report["files"])


def _show(entry: Facts) -> None:
    path, records = entry["path"], entry["records"]
    if entry["index"] is None:
        say(f"{path}: the index is {entry['status']}; run without --check to build it")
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
