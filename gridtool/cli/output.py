"""Results go to stdout; progress and notes go to stderr. rich loads only when something needs it."""

import errno
import json
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from time import monotonic
from typing import Any, TypeVar

import click

from gridtool.printing import printable

# Up to this length, a table keeps its names whole and folds its other columns.
_SHORT_NAME = 20

T = TypeVar("T")
Facts = dict[str, Any]  # what a function found, as `--json` prints it


def run(
    function: Callable[..., T], options: Facts, bar: str = "", ok: Callable[[T], bool] | None = None
) -> T:
    """Call the library, under a progress `bar`, and print the notes. With --json, print the rest and exit."""
    as_json = options.pop("as_json")
    with progress_bar(bar) if bar else nullcontext() as progress:
        result = function(**options, progress=progress) if bar else function(**options)
    notes(result.get("notes", ()) if isinstance(result, dict) else getattr(result, "notes", ()))
    if as_json:
        print_json(result)
        raise click.exceptions.Exit(1 if ok and not ok(result) else 0)
    return result


def _wrapped(line: str) -> str:
    """`line` broken between words, where a terminal would break it within one."""
    width = shutil.get_terminal_size().columns
    if len(line) <= width:
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 2)
    return textwrap.fill(
        line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


@contextmanager
def printing() -> Iterator[None]:
    """Say which disk is full, when it is the one that the results were sent to."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            error.filename = "standard output"
        raise


@printing()
def say(line: str = "", wrap: bool = True) -> None:
    """A terminal gets `line` wrapped, unless it is laid out already or is a command to copy."""
    line = printable(line)
    click.echo(_wrapped(line) if wrap and sys.stdout.isatty() else line)


def note(message: str, label: str = "note") -> None:
    line = f"{label}: {printable(message)}"
    click.echo(_wrapped(line) if sys.stderr.isatty() else line, err=True)


def notes(messages: Iterable[str]) -> None:
    for message in messages:
        note(message)


@printing()
def print_json(document: object) -> None:
    """Dataclasses print as objects."""
    click.echo(json.dumps(document, indent=2, allow_nan=False, default=vars))


@printing()
def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()) -> None:
    """A table whose cells stay text. The columns named in `numeric` are aligned right.

    Where long names leave the columns no room, each row is a paragraph under its name.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    width = sum(widths) + 2 * (len(widths) - 1)
    # rich takes 20 ms to load, and is needed only to fold cells and to measure wide characters.
    if width <= shutil.get_terminal_size().columns and all("".join(it).isascii() for it in (header, *cells)):
        columns = (f"{{:{'>' if it in numeric else '<'}{n}}}" for it, n in zip(header, widths, strict=True))
        line = "  ".join(columns).format
        click.secho(line(*header), bold=True)
        for row in cells:
            click.echo(line(*row))
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console()
    if widths[0] > _SHORT_NAME and width > console.width:
        for name, *rest in cells:
            say(name)
            say("  " + "; ".join(f"{title} {it}" for title, it in zip(header[1:], rest, strict=True) if it))
        return
    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in header:
        table.add_column(title, justify="right" if title in numeric else "left", overflow="fold")
    table.columns[0].no_wrap = True
    for row in cells:
        table.add_row(*map(Text, row))
    console.print(table)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A `progress(done, total)` callback that draws a bar, or None when stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    # rich's own thread for drawing would keep the job from forking.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task, drawn_at = bar.add_task(label, total=None), 0.0

        def advance(done: int, total: int) -> None:
            nonlocal drawn_at
            if is_due := monotonic() > drawn_at + 0.1:
                drawn_at = monotonic()
            bar.update(task, completed=done, total=total, refresh=is_due)

        yield advance


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "scalar"
