"""`--points`, which takes the nearest cell to each station."""

from dataclasses import replace
from typing import TYPE_CHECKING

from gridtool.errors import GridtoolError
from gridtool.recipe.option import Option
from gridtool.recipe.stations.listed import stations_of
from gridtool.recipe.step import Step

if TYPE_CHECKING:
    from gridtool.model.dataset import Dataset
    from gridtool.recipe.prepared import Prepared
    from gridtool.recipe.recipe import Recipe


def _apply(source: "Prepared", recipe: "Recipe") -> "Prepared":
    from gridtool.recipe.stations.extract import at_stations

    return replace(source, dataset=at_stations(source.dataset, recipe.points))


def _check_append(old: "Dataset", new: "Dataset") -> None:
    from gridtool.recipe.stations.extract import POINT

    ours, theirs = (sorted(it.data.read()) if (it := own.coordinate(POINT)) else [] for own in (old, new))
    if ours != theirs:
        raise GridtoolError(f"--points lists other stations than {old.name} has; convert to a new store")


# A store records the stations themselves, so it outlives their file.
_POINTS = Option(
    "points", "Take the nearest cell to each station in this table.", stations_of, metavar="FILE"
)
STEP = Step(470, [_POINTS], _apply, derives=False, check_append=_check_append)
