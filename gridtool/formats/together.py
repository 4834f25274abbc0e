"""What the reader asks of a format whose files make one dataset together, as GRIB's do."""

from collections.abc import Callable, Collection, Mapping

from msgspec import Struct

from gridtool.model.arrays import Array
from gridtool.model.dataset import Dataset


class Request(Struct, frozen=True):
    """A format may ignore any of it: variables are picked again afterwards, and the result is joined."""

    # Given the names of all the data variables, those that are wanted.
    choose: Callable[[list[str]], Collection[str]] = list
    dims: tuple[str, ...] = ()  # those that options name, as `--concat-dim` does
    overlap: str = "error"
    has_static: bool = False  # a field of one step among longer ones holds for all time
    like: Dataset | None = None  # a store that these files extend or made, whose names and axes are kept
    # Given a dataset, the positions that will be kept along its dimensions. One that is left out is whole.
    kept_positions: Callable[[Dataset], Mapping[str, Array]] = lambda _: {}
