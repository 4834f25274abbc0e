"""The options for tables, which apply as the cells are parsed."""

from collections.abc import Iterable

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


_OPTIONS = [
    Option("missing", "One more spelling of a missing cell.", _tokens, [], "TOKEN"),
    Option("text", "Keep these columns as text.", names, [], "A,B"),
    Option("fill_missing", "Put in a column's median, or its commonest label.", bool, False),
    Option("decimal", "The decimal mark.  [default: inferred]", _mark, type=(".", ",")),
]
STEP = Step(800, _OPTIONS, derives=False, section="CSV and other text")
