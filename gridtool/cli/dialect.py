"""The options that say how a text file divides into records, declared once."""

import click

from gridtool.cli.options import F

format_option = click.option(
    "--format",
    metavar="lines|jsonl|csv",
    help="Every line, every line that is not blank, or a table's rows.  [default: by suffix]",
)


def dialect_options(command: F) -> F:
    """Each is None unless given, which leaves it to the index or to inference."""
    count = click.IntRange(min=0)
    options = [
        click.option(
            "--encoding", metavar="NAME", help="For a file without a byte order mark.  [default: utf-8]"
        ),
        click.option("--delimiter", metavar="CHAR", help="One character, or tab.  [default: inferred]"),
        click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
        click.option(
            "--skip-rows", type=count, metavar="N", help="Rows above the header.  [default: inferred]"
        ),
        click.option("--skip-footer", type=count, metavar="N", help="Rows to leave out at the end."),
        click.option(
            "--keep-empty-rows/--skip-empty-rows",
            default=None,
            help="Whether blank rows and rows of bare delimiters are records.  [default: skip]",
        ),
        click.option(
            "--quotes/--no-quotes", default=None, help="Whether quotes enclose fields or are only text."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
