import re
from collections import Counter, defaultdict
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
from gridtool.cli.recipe import click_option
from gridtool.recipe.steps import join, pick
from gridtool.sizes import format_size

_MOST_BAD_SHOWN = 20
_MOST_LISTED = 3
_CHANGES = ("added", "changed", "removed")


class _IndexCommand(SectionedCommand):
    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        joining = [click_option(it, "Joining grids") for step in (pick, join) for it in step.STEP.options]
        return [*joining, *super().get_params(ctx)]


@click.command("index", cls=_IndexCommand)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--out", metavar="NAME", help="For grids: NAME.gidx, or NAME.json for kerchunk references.")
@format_option
@dialect_options
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if an index is missing, stale or damaged.")
@click.option("--validate", is_flag=True, help="Parse every record; name the bad ones and exit 1.")
@workers_option
@click.option("--scheduler", metavar="ADDRESS", help="Read the headers of grids on this Dask cluster.")
@json_option
def command(files: tuple[str, ...], **options: Parsed) -> int:
    """Index text, NetCDF or GRIB files, so that they open at once.

    Writes FILE.gidx, or for many grid files one index, --out. It remembers the options that you set.
    FILE is never changed.

    \b
      gridtool index corpus.jsonl
      gridtool index shards/ --check
      gridtool index 'era5/*.nc' --out era5.gidx
    """
    report = run(partial(gridtool.index, files), options, "Indexing", _is_sound)
    if len(entries := report["files"]) > _MOST_LISTED and "kind" not in entries[0]:
        _summarise(entries)
    else:
        for entry in entries:
            _show(entry)
    if "validation" in report:
        _show_validation(report["validation"])
    return 0 if _is_sound(report) else 1


def _is_sound(report: Facts) -> bool:
    return _are_indexed(report) and not report.get("validation", {}).get("bad")


def _show_validation(found: Facts) -> None:
    for it in found["first"][:_MOST_BAD_SHOWN]:
        say(f"{it['path']}:{it['line']}: {it['problem']}", wrap=False)
    records, bad = found["records"], found["bad"]
    more = f"; --json lists {len(found['first']):,}" if bad > _MOST_BAD_SHOWN else ""
    say(f"{records:,} record{'s' * (records != 1)} validated, {f'{bad:,}' if bad else 'none'} bad{more}")


def _are_indexed(report: Facts) -> bool:
    return all(entry["index"] is not None for entry in report["files"])


def _summarise(entries: list[Facts]) -> None:
    """Many text files in one line, and each thing that there is to note of them once."""
    statuses = Counter(it["status"].replace("current", "up to date") for it in entries)
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    if lacking := [it for it in entries if it["index"] is None]:
        for entry in lacking[:10]:
            _show(entry)
        say(f"{len(entries):,} files; indexes: {counts}")
        return
    records, size, index_size = (
        sum(it[key] for it in entries) for key in ("records", "bytes", "index_bytes")
    )
    kinds = ", ".join(dict.fromkeys(it[key] for key in ("format", "encoding") for it in entries))
    say(
        f"{len(entries):,} files: {records:,} record{'s' * (records != 1)} in {format_size(size)} ({kinds}); "
        f"indexes: {counts} ({format_size(index_size)})"
    )
    alike = defaultdict(list)
    for entry in entries:
        for note in entry["notes"]:
            alike[re.sub(r"\d[\d,]*|s\b", "", note.removeprefix(entry["path"]))].append(note)
    notes(first + f" (and likewise in {len(rest):,} more)" * bool(rest) for first, *rest in alike.values())


def _show(entry: Facts) -> None:
    path, records = entry["path"], entry.get("records", 0)
    if entry["index"] is None:
        if entry["status"] == "unconfirmed":
            say(f"{path}: files with new times may have new values; run without --check to accept them")
        else:
            say(f"{path}: the index is {entry['status']}; run without --check to build it")
        for kind in (*_CHANGES, "unconfirmed"):
            for name in entry.get(kind, ())[:10]:
                say(f"  {kind}: {name}")
        return
    status = "up to date" if entry["status"] == "current" else entry["status"]
    if entry.get("kind") == "index":
        count, size = entry["sources"], format_size(entry["index_bytes"])
        changes = "".join(f"; {len(entry[it]):,} {it}" for it in _CHANGES if entry[it])
        say(f"{path}: {status}, {count:,} file{'s' * (count != 1)} in {size}{changes}")
        notes(entry["notes"])
        return
    if entry.get("kind") == "references":
        say(f"{path}: {status}, {format_size(entry['index_bytes'])} of kerchunk references")
        notes(entry["notes"])
        return
    table, columns = "", entry["columns"]
    if entry["delimiter"] is not None:
        header = "a header" if entry["header"] else "no header"
        table = f", delimiter {entry['delimiter']!r}, {columns:,} column{'s' * (columns != 1)}, {header}"
    say(
        f"{path}: {records:,} record{'s' * (records != 1)} in {format_size(entry['bytes'])} "
        f"({entry['format']}, {entry['encoding']}{table}); "
        f"index {status}: {entry['index']} ({format_size(entry['index_bytes'])})"
    )
    notes(entry["notes"])
