"""Options that several commands share, declared once."""

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
workers_option = click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="Threads to use.  [default: one a core]"
)
