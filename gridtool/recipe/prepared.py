"""What one recipe step hands to the next."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gridtool.model.dataset import Dataset
from gridtool.recipe.lineage import Lineage

if TYPE_CHECKING:
    from gridtool.recipe.computing.derived import Cadence, Sums


@dataclass(frozen=True)
class Prepared:
    """The sources as far as the steps have taken them."""

    dataset: Dataset
    lineage: Lineage
    in_full: bool = False  # every value is going to be read
    cadence: "Cadence | None" = None  # of the store that this extends or is compared with
    sums: Mapping[str, "Sums"] = field(default_factory=dict)  # that the recipe made, by variable
    packed: Dataset | None = None  # as it was before `--unpack`
    static: Collection[str] = ()  # the channels that the stack repeats over time
