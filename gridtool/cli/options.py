"""Options that several commands share, declared once."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import click

from gridtool.cli.help import SectionOption

F = TypeVar("F", bound=Callable[..., object])
Parsed: TypeAlias = Any  # what click made of an option, on its way to the keyword of the same name

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
workers_option = click.option(
    "--workers", type=int, metavar="N", help="Threads to use.  [default: one a core]"
)
max_memory_option = click.option(
    "--max-memory",
    metavar="SIZE",
    help="Cap on the whole process, such as 512MB.  [default: by what is free]",
)


table_option = partial(click.option, cls=SectionOption, section="CSV and other text")
