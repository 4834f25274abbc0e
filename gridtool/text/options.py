"""The options of a text file's dialect. `--help` reads this, so nothing heavy loads here."""

from typing import Annotated, NamedTuple, TypedDict


class Flag(NamedTuple):
    """An option on the command line. Only a switch has an `opposite`, which is `--no-NAME` unless given."""

    help: str
    metavar: str | None = None
    opposite: str | None = None


class TableOptions(TypedDict, total=False):
    """None leaves an option to the index, which remembers it, or else to inference."""

    encoding: Annotated[str | None, Flag("Of a file with no byte order mark.  [default: utf-8]", "NAME")]
    delimiter: Annotated[
        str | None, Flag("One character, tab, or space for aligned columns.  [default: inferred]", "CHAR")
    ]
    header: Annotated[bool | None, Flag("Whether the first row names the columns.")]
    units: Annotated[bool | None, Flag("Whether a row of units follows the header.")]
    comment: Annotated[
        str | None, Flag("What comment lines begin with, or none.  [default: inferred]", "CHAR")
    ]
    skip_rows: Annotated[int | None, Flag("Rows above the header.  [default: inferred]", "N")]
    skip_footer: Annotated[int | None, Flag("Rows to leave out at the end.", "N")]
    keep_empty_rows: Annotated[
        bool | None,
        Flag(
            "Whether blank rows and rows of bare delimiters are records.  [default: skip]",
            opposite="--skip-empty-rows",
        ),
    ]
    quotes: Annotated[bool | None, Flag("Whether quotes enclose fields or are only text.")]
    escape: Annotated[str | None, Flag("What escapes a quote, or none.  [default: inferred]", "CHAR")]
