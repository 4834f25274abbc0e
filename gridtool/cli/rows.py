import os
import re
import sys
from collections.abc import Iterable
from itertools import takewhile

import click

import gridtool
from gridtool.cli.options import (
    Parsed,
    SectionedCommand,
    dialect_options,
    format_option,
)
from gridtool.cli.output import note, printing, progress_bar, say
from gridtool.printing import printable

_BUFFER_BYTES = 1 << 16


# Unknown options pass as arguments, so that -1 and -5: need no `--` before them.
@click.command("rows", cls=SectionedCommand, context_settings={"ignore_unknown_options": True})
@click.argument("file")
@click.argument("selection", metavar="[N|A:B]...", nargs=-1)
@click.option("--sample", type=int, metavar="N", help="Print N records, none twice, at random.")
@click.option("--shuffle", is_flag=True, help="Print the records in random order, each once.")
@click.option("--seed", type=int, default=0, metavar="S", help="Picks the sample or order.  [default: 0]")
@click.option("--count", is_flag=True, help="Print the number of records.")
@click.option("--with-header", is_flag=True, help="Print a table's header first.")
@format_option
@dialect_options
def command(file: str, selection: tuple[str, ...], **options: Parsed) -> None:
    """Print records by number, a sample, or all shuffled.

    Numbers start at 0, negative ones count from the end, and A:B stops before B. With none, every record is
    printed. FILE may be several files, a glob or a folder, and is indexed if need be.

    \b
      gridtool rows corpus.jsonl 7 100:110 -1
      gridtool rows corpus.jsonl --sample 5 --seed 1
      gridtool rows corpus.jsonl --shuffle --seed 1 > shuffled.jsonl
    """
    files, selection = _apart(file, selection)
    with progress_bar("Indexing") as progress:
        result = gridtool.rows(files, *selection, progress=progress, on_note=note, **options)
    if isinstance(result, int):
        say(str(result))
    elif sys.stdout.isatty():
        for record in result:
            click.echo("\t".join(map(printable, record.split("\t"))))
    else:
        _pipe(result.blocks)


def _apart(file: str, rest: tuple[str, ...]) -> tuple[list[str], tuple[str, ...]]:
    """The files, of which a shell makes many from one glob, and the selection that follows them."""
    others = list(takewhile(lambda it: not re.fullmatch(r"-.*|[-\d:]+", it) and _names_files(it), rest))
    return [file, *others], rest[len(others) :]


def _names_files(argument: str) -> bool:
    return os.path.lexists(argument) or any(mark in argument for mark in "/*?[")


@printing()
def _pipe(blocks: Iterable[bytes | memoryview]) -> None:
    try:
        with open(os.dup(sys.stdout.fileno()), "wb", _BUFFER_BYTES) as out:
            out.writelines(blocks)
    except BrokenPipeError:
        pass  # the reader, such as `head`, has all that it wants
