"""The options that say how a text file divides into records, declared once."""

from gridtool.cli.options import F, table_option

format_option = table_option(
    "--format",
    metavar="lines|jsonl|csv",
    help="Every line, every line that is not blank, or a table's rows.  [default: by suffix]",
)


def dialect_options(command: F) -> F:
    """Each is None unless given, which leaves it to the index or to inference."""
    options = [
        table_option(
            "--encoding", metavar="NAME", help="Of a file with no byte order mark.  [default: utf-8]"
        ),
        table_option(
            "--delimiter",
            metavar="CHAR",
            help="One character, tab, or space for aligned columns.  [default: inferred]",
        ),
        table_option("--header/--no-header", default=None, help="Whether the first row names the columns."),
        table_option("--units/--no-units", default=None, help="Whether a row of units follows the header."),
        table_option(
            "--comment", metavar="CHAR", help="What comment lines begin with, or none.  [default: inferred]"
        ),
        table_option(
            "--skip-rows", type=int, metavar="N", help="Rows above the header.  [default: inferred]"
        ),
        table_option("--skip-footer", type=int, metavar="N", help="Rows to leave out at the end."),
        table_option(
            "--keep-empty-rows/--skip-empty-rows",
            default=None,
            help="Whether blank rows and rows of bare delimiters are records.  [default: skip]",
        ),
        table_option(
            "--quotes/--no-quotes", default=None, help="Whether quotes enclose fields or are only text."
        ),
        table_option("--escape", metavar="CHAR", help="What escapes a quote, or none.  [default: inferred]"),
    ]
    for option in reversed(options):
        command = option(command)
    return command
