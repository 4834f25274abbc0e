"""gridtool index"""

import click

import gridtool
from gridtool.cli.dialect import dialect_options, format_option
from gridtool.cli.help import SectionedCommand
from gridtool.cli.options import Parsed, json_option, workers_option
from gridtool.cli.output import Facts, notes, print_json, progress_bar, say
from gridtool.sizes import format_size


@click.command("index", cls=SectionedCommand)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@format_option
@dialect_options
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if an index is missing, stale or damaged.")
@workers_option
@json_option
def command(files: tuple[str, ...], as_json: bool, **options: Parsed) -> None:
    """Index text files, so that any record can be read at once.

    Writes FILE.gidx, which remembers the options that you set. FILE is never changed.

    \b
      gridtool index corpus.jsonl
      gridtool index 'shards/*.jsonl' --check
    """
    with progress_bar("Indexing") as progress:
        report = gridtool.index(files, progress=progress, **options)
    if as_json:
        print_json(report)
    else:
        for entry in report["files"]:
            _show(entry)
    if any(entry["index"] is None for entry in report["files"]):
        raise click.exceptions.Exit(1)


def _show(entry: Facts) -> None:
    path, records = entry["path"], entry["records"]
    if entry["index"] is None:
        say(f"{path}: the index is {entry['status']}; run without --check to build it")
        return
    status = "up to date" if entry["status"] == "current" else entry["status"]
    say(
        f"{path}: {records:,} record{'s' * (records != 1)} in {format_size(entry['bytes'])} "
        f"({entry['format']}, {entry['encoding']}{_table(entry)}); "
        f"index {status}: {entry['index']} ({format_size(entry['index_bytes'])})"
    )
    notes(entry["notes"])


def _table(entry: Facts) -> str:
    if entry["delimiter"] is None:
        return ""
    columns, header = entry["columns"], "a header" if entry["header"] else "no header"
    return f", delimiter {entry['delimiter']!r}, {columns:,} column{'s' * (columns != 1)}, {header}"
