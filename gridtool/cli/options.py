"""Options that several commands share, declared once, and their sections in the help."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import click

F = TypeVar("F", bound=Callable[..., object])
Parsed: TypeAlias = Any  # what click made of an option, on its way to the keyword of the same name

# A longer option gets a line of its own, which leaves the descriptions room in 80 columns.
_OPTION_COLUMNS = 22


class SectionOption(click.Option):
    def __init__(self, *args: Any, section: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.section = section


class SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                title = option.section if isinstance(option, SectionOption) else "Options"
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=_OPTION_COLUMNS)


def setting(name: str, default: float | str, metavar: str, help: str) -> Callable[[F], F]:
    return click.option(name, default=default, metavar=metavar, show_default=True, help=help)


seed_option = setting("--seed", 0, "N", "The same seed gives the same reads.")
steps_option = setting("--steps", 24, "N", "Time steps in a window.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
workers_option = click.option(
    "--workers", type=int, metavar="N", help="Threads to use.  [default: one a core]"
)
max_memory_option = click.option(
    "--max-memory",
    metavar="SIZE",
    help="Cap on the whole process, such as 512MB.  [default: by what is free]",
)

_text = partial(click.option, cls=SectionOption, section="CSV and other text", default=None)
format_option = _text(
    "--format",
    metavar="lines|jsonl|csv",
    help="Every line, every line that is not blank, or a table's rows.  [default: by suffix]",
)


def dialect_options(command: F) -> F:
    """The keys of `TableOptions`, which is too slow to import for `--help`. Each is None unless given."""
    options = [
        _text("--encoding", metavar="NAME", help="Of a file with no byte order mark.  [default: utf-8]"),
        _text(
            "--delimiter",
            metavar="CHAR",
            help="One character, tab, or space for aligned columns.  [default: inferred]",
        ),
        _text("--header/--no-header", help="Whether the first row names the columns."),
        _text("--units/--no-units", help="Whether a row of units follows the header."),
        _text(
            "--comment", metavar="CHAR", help="What comment lines begin with, or none.  [default: inferred]"
        ),
        _text("--skip-rows", type=int, metavar="N", help="Rows above the header.  [default: inferred]"),
        _text("--skip-footer", type=int, metavar="N", help="Rows to leave out at the end."),
        _text(
            "--keep-empty-rows/--skip-empty-rows",
            help="Whether blank rows and rows of bare delimiters are records.  [default: skip]",
        ),
        _text("--quotes/--no-quotes", help="Whether quotes enclose fields or are only text."),
        _text("--escape", metavar="CHAR", help="What escapes a quote, or none.  [default: inferred]"),
    ]
    for option in reversed(options):
        command = option(command)
    return command
