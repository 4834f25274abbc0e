"""Results go to stdout; progress and notes go to stderr. rich loads only when something needs it."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from gridtool.printing import printable


def say(line: str = "") -> None:
    click.echo(printable(line))


def note(message: str, label: str = "note") -> None:
    click.echo(f"{label}: {printable(message)}", err=True)


def notes(messages: Iterable[str]) -> None:
    for message in messages:
        note(message)


def print_json(document: Any) -> None:
    """Dataclasses print as objects."""
    click.echo(json.dumps(document, indent=2, allow_nan=False, default=vars))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()) -> None:
    """A table whose cells stay text. The columns named in `numeric` are aligned right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in header:
        table.add_column(title, justify="right" if title in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A `progress(done, total)` callback that draws a bar, or None when stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "scalar"
