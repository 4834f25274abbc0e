"""The options for tables, which apply as the cells are parsed."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from gridtool.errors import GridtoolError
from gridtool.options import names
from gridtool.recipe.option import Option
from gridtool.recipe.step import Step


def _tokens(given: str | float | Iterable[object]) -> list[str]:
    """A token may hold a comma, so these are not split."""
    return [str(it) for it in ([given] if isinstance(given, str | int | float) else given)]


def _mark(given: str) -> str:
    if given not in (".", ","):
        raise GridtoolError(f"--decimal {given}: give a point or a comma")
    return given


def _labels(given: Any) -> dict[str, list[str]]:
    """The labels themselves are stored, so that a store does not depend on the other split."""
    if isinstance(given, Mapping):
        return {str(name): _tokens(labels) for name, labels in given.items()}
    from gridtool.formats.detect import open_path
    from gridtool.formats.table.labels import labels_in
    from gridtool.io.paths import locate_one

    with closing(open_path(locate_one(given, "--labels-from"))) as dataset:
        return labels_in(dataset)


_OPTIONS = [
    Option("missing", "One more spelling of a missing cell.", _tokens, [], "TOKEN"),
    Option("text", "Keep these columns as text.", names, [], "A,B"),
    Option("fill_missing", "Put in a column's median, or its commonest label.", bool, False),
    Option("labels_from", "Number the labels as another split does.", _labels, metavar="STORE"),
    Option("decimal", "The decimal mark.  [default: inferred]", _mark, type=(".", ",")),
]
STEP = Step(800, _OPTIONS, derives=False, section="CSV and other text")
