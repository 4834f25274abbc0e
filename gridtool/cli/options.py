"""Options that several commands share, declared once."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click

from gridtool.cli.help import SectionOption

F = TypeVar("F", bound=Callable[..., Any])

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
_value_option = partial(click.option, cls=SectionOption, section="Choosing values")


def _many(name: str, metavar: str, help: str) -> Callable[[F], F]:
    return _value_option(name, metavar=metavar, multiple=True, help=help)


def recipe_options(command: F) -> F:
    """The options that decide which values a conversion stores."""
    options = [
        _many("--vars", "A,B", "Keep these variables and their coordinates."),
        _many("--drop", "A,B", "Leave these variables out."),
        _many("--rename", "OLD=NEW", "Rename variables and dimensions, before joining."),
        _many("--sel", "DIM=A..B|A,B", "Subset by label or date; both ends count."),
        _many("--isel", "DIM=A:B:STEP", "Subset by position."),
        _many("--accumulate", "VAR=STEPS", "Replace a variable by its trailing sum."),
        _many("--scale", "VAR=FACTOR", "Multiply a variable."),
        _many("--stack", "A,B", "Gather variables and their levels into one array, named data."),
        _value_option(
            "--stack-dtype",
            type=click.Choice(["float32", "float64"]),
            help="The type of the stack.  [default: float32]",
        ),
        _value_option("--concat-dim", metavar="DIM", help="Join files along this.  [default: time]"),
        _value_option(
            "--overlap",
            type=click.Choice(["error", "first", "last", "keep"]),
            default="error",
            help="For repeated times: stop (default), keep the earlier or later file's, or keep every step.",
        ),
        _value_option("--unpack", is_flag=True, help="Store physical values rather than packed ones."),
        _value_option("--keepbits", type=int, metavar="N", help="Round floats to N mantissa bits."),
        table_option(
            "--missing", metavar="TOKEN", multiple=True, help="One more spelling of a missing cell."
        ),
        table_option("--text", metavar="A,B", multiple=True, help="Keep these columns as text."),
        table_option(
            "--fill-missing", is_flag=True, help="Put in a column's median, or its commonest label."
        ),
        table_option(
            "--decimal", type=click.Choice([".", ","]), help="The decimal mark.  [default: inferred]"
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
