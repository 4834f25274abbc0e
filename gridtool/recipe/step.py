"""What a recipe step declares. `--help` reads this, so nothing heavy loads here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import add
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gridtool.model.dataset import Dataset
    from gridtool.recipe.recipe import Recipe
    from gridtool.recipe.sources import Prepared


@dataclass(frozen=True)
class Trace:
    """What an option leaves in a variable's lineage, which a copy carries on and an append must match.

    By default that is the list of the values that it was given, one for each time that it was applied.
    """

    then: Callable[[Any, Any], Any] = add  # of an earlier trace and a later one
    spell: Callable[[str, Any], Sequence[object]] = lambda variable, trace: trace  # as the option's values
    stored: Any = list  # its type in JSON
    spares_coordinates: bool = False


@dataclass(frozen=True, eq=False)
class Option:
    """`parse` takes Python objects or the command line's text, and gives the stored form.

    That is JSON which parses to itself. An option that is None or equals its default is not stored.
    """

    name: str
    help: str
    parse: Callable[[Any], Any] = str
    default: Any = None  # False makes a flag, and [] or {} an option that can be repeated
    metavar: str | None = None
    type: type | tuple[str, ...] = str  # on the command line; a tuple lists the choices
    needs: str | None = None  # an option without which it means nothing
    trace: Trace | None = None
    names_things: bool = False  # its items or keys are variables or dimensions of the sources
    # What a store records after an append, from its own value, the append's, and the dimension that grew.
    merge: Callable[[Any, Any, str], Any] | None = None


@dataclass(frozen=True)
class Step:
    """`apply` runs on the joined sources if any of the options is given, lowest `order` first.

    If the step `derives` values and `apply` leaves the lineage alone, the variables that it replaces get the
    trace of its options.
    """

    order: int
    options: Sequence[Option]
    apply: "Callable[[Prepared, Recipe], Prepared] | None" = None
    derives: bool = True  # so a store that was made with it must not go through it again
    check_append: "Callable[[Dataset, Dataset], None] | None" = None  # gets the store and the new steps
    section: str = "Choosing values"  # of the help


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"
