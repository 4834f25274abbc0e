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
    from gridtool.recipe.stations.extract import are_its_stations, at_stations

    if are_its_stations(source.dataset, recipe.points):
        return source
    return replace(source, dataset=at_stations(source.dataset, recipe.points))


def _check_append(old: "Dataset", new: "Dataset", dim: str) -> None:
    from gridtool.recipe.stations.extract import LABELS, POINT

    ours, theirs = (
        [it.data.read().tolist() for name in (POINT, *LABELS[:2]) if (it := own.variables.get(name))]
        for own in (old, new)
    )
    if ours != theirs:
        raise GridtoolError(
            f"{old.name} has other stations or cells than --points finds in {new.name}; "
            "leave out --points to take the store's own, or convert to a new store"
        )


# A store records the stations themselves, so it outlives their file.
_POINTS = Option(
    "points",
    "Take the nearest cell to each station in this table.",
    stations_of,
    metavar="FILE",
    is_remembered=True,
)
STEP = Step(470, [_POINTS], _apply, derives=False, check_append=_check_append)
