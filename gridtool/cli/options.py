"""Options that several commands share, declared once, and their sections in the help."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar, get_args

import click

from gridtool.text.options import TableOptions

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
ref_option = click.option(
    "--ref", metavar="NAME", help="The branch, tag or snapshot of an Icechunk repository.  [default: main]"
)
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

index_dir_option = _text(
    "--index-dir", metavar="FOLDER", help="Where the indexes of text files are.  [default: beside each]"
)


def dialect_options(command: F) -> F:
    """Each is None unless given."""
    command = index_dir_option(command)
    for key, annotation in reversed(TableOptions.__annotations__.items()):
        (kind, _), flag = get_args(get_args(annotation)[0]), get_args(annotation)[1]
        name = key.replace("_", "-")
        names = f"--{name}/{flag.opposite or f'--no-{name}'}" if kind is bool else f"--{name}"
        command = _text(names, type=kind, metavar=flag.metavar, help=flag.help)(command)
    return command
