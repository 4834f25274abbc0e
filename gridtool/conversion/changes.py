"""What became of the steps and the variables of the sources in a store."""

from dataclasses import dataclass

from gridtool.model import roles
from gridtool.model.dataset import Dataset
from gridtool.recipe.join.axis import joining_dim


@dataclass(frozen=True)
class Counts:
    added: int
    replaced: int = 0
    unchanged: int = 0

    def __str__(self) -> str:
        return f"{self.added:,} added, {self.replaced:,} replaced, {self.unchanged:,} unchanged"


@dataclass(frozen=True)
class Changes:
    steps: Counts
    variables: Counts  # not coordinates; one is replaced if any of its old values is

    @classmethod
    def of_whole(cls, dataset: Dataset, concat_dim: str | None) -> "Changes":
        """For a new store."""
        steps = dataset.dims.get(joining_dim([dataset], concat_dim) or "", 0)
        return cls(Counts(steps), Counts(len(data_variables(dataset))))


def data_variables(dataset: Dataset) -> set[str]:
    return dataset.variables.keys() - roles.coordinates(dataset)
