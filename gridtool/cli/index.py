"""gridtool index"""

from typing import Any

import click

import gridtool
from gridtool.cli.options import json_option, workers_option
from gridtool.cli.output import note, print_json, progress_bar, say
from gridtool.sizes import format_size

format_option = click.option(
    "--format",
    metavar="lines|jsonl",
    help="Every line, or every line that is not blank.  [default: by suffix]",
)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="For a file without a byte order mark.  [default: utf-8]"
)


@click.command("index")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@format_option
@encoding_option
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if an index is missing, stale or damaged.")
@workers_option
@json_option
def command(files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Build line-offset indexes for text datasets.

    Writes FILE.gidx, which remembers --format and --encoding. FILE is never changed.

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


def _show(entry: dict[str, Any]) -> None:
    path, records = entry["path"], entry["records"]
    if entry["index"] is None:
        say(f"{path}: the index is {entry['status']}; run without --check to build it")
        return
    status = "up to date" if entry["status"] == "current" else entry["status"]
    say(
        f"{path}: {records:,} record{'s' * (records != 1)} in {format_size(entry['bytes'])} "
        f"({entry['format']}, {entry['encoding']}); "
        f"index {status}: {entry['index']} ({format_size(entry['index_bytes'])})"
    )
    if skipped := entry["skipped"]:
        note(f"{path}: skipped {skipped:,} blank line{'s' * (skipped != 1)}")
