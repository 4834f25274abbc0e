"""The options for tables, which apply as the cells are parsed."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

from gridtool.errors import GridtoolError
from gridtool.options import names
from gridtool.recipe.option import Option
from gridtool.recipe.step import Step

if TYPE_CHECKING:
    from gridtool.model.dataset import Dataset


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
    from gridtool.formats.table.labels import labels_in

    with closing(_open(given)) as dataset:
        return labels_in(dataset)


def _filling(given: Any, split: Any = None) -> bool | dict[str, Any]:
    """Another split's values are stored, like its labels."""
    if isinstance(given, Mapping):
        return {str(name): it if isinstance(it, str | int) else float(it) for name, it in given.items()}
    if not given or split is None or isinstance(split, Mapping):
        return bool(given)
    from gridtool.recipe.fills import fills_in

    with closing(_open(split)) as dataset:
        return fills_in(dataset)


def _open(split: Any) -> "Dataset":
    from gridtool.formats.detect import open_path
    from gridtool.io.paths import locate_one

    return open_path(locate_one(split, "--labels-from"))


_OPTIONS = [
    Option("missing", "One more spelling of a missing cell.", _tokens, [], "TOKEN"),
    Option("text", "Keep these columns as text.", names, [], "A,B"),
    Option(
        "fill_missing",
        "Put in a column's median, or its commonest label.",
        _filling,
        False,
        sees="labels_from",
    ),
    Option("labels_from", "Take labels' numbers and fills from another split.", _labels, metavar="STORE"),
    Option("decimal", "The decimal mark.  [default: inferred]", _mark, type=(".", ",")),
]
STEP = Step(800, _OPTIONS, derives=False, section="CSV and other text")
