"""The options that recipe steps declare. `--help` reads this, so nothing heavy loads here."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from operator import add
from typing import Any

from gridtool.plugins import load_plugins


@dataclass(frozen=True)
class Trace:
    """What an option leaves in a variable's lineage, which a copy carries on and an append must match.

    By default that is the list of the values that it was given, one for each time that it was applied.
    """

    then: Callable[[Any, Any], Any] = add  # of an earlier trace and a later one
    spell: Callable[[str, Any], Sequence[object]] = lambda variable, trace: trace  # as the option's values
    stored: Any = list  # its type in JSON
    spares_coordinates: bool = False
    spans_steps: bool = False  # it means the same only where the steps are equally far apart
    unchanged: Any = None  # if there is one, it is stored for a variable that the option left alone
    # For what has no record of its lineage:
    of: Callable[[Any], Any] = lambda value: value  # the trace of one value of the option
    shown: Callable[[Any], Any] | None = None  # the trace that a variable's attributes show
    passes: Callable[[Any, Any], bool] = lambda traced, untraced: False  # whether two variables may be alike


@dataclass(frozen=True, eq=False)
class Option:
    """`parse` takes Python objects or the command line's text, and gives the stored form.

    That is JSON which parses to itself. An option that is None or equals its default is not stored.
    """

    name: str
    help: str
    parse: Callable[..., Any] = str
    default: Any = None  # False makes a flag, and [] or {} an option that can be repeated
    metavar: str | None = None
    type: type | tuple[str, ...] = str  # on the command line; a tuple lists the choices
    needs: str | None = None  # an option without which it means nothing
    trace: Trace | None = None
    names_things: bool = False  # its items or keys are variables or dimensions of the sources
    # What a store records after an append, from its own value, the append's, and the dimension that grew.
    merge: Callable[[Any, Any, str], Any] | None = None
    is_remembered: bool = False  # an append or an update that is not given it takes the store's
    sees: str | None = None  # an option whose given value `parse` takes too
    repeats: bool = False  # it can be repeated, whatever its default


# What the functions and commands that take a recipe have of their own, and so no step would ever be given.
_RESERVED = """
access after_append against append as_json bandwidth cache cache_dir cache_dir_size changed chunks codec
comment decode delimiter dest dialect dry_run encoding escape given group header help json keep_empty_rows
max_memory no_decode no_header no_quotes no_units overwrite parse path prefetch progress quotes recipe ref
repair require scheduler seed skip_empty_rows skip_footer skip_rows source sources steps stored to units
update workers workload zarr_format index_dir
"""
_declared: list[tuple[int, Option]] = []


def declare(options: Sequence[Option], order: int) -> None:
    if taken := [it.name for it in options if it.name in declared_options()]:
        raise ValueError(f"another recipe step has the option {taken[0]!r}")
    if taken := [it.name for it in options if it.name in _RESERVED.split()]:
        raise ValueError(f"gridtool has its own option {taken[0]!r}; give the step's another name")
    _declared.extend((order, it) for it in options)
    _declared.sort(key=lambda it: it[0])


def declared_options(wanted: Collection[str] = ()) -> dict[str, Option]:
    """In their stored order. Looking for other packages' steps is slow, so it waits until one is `wanted`."""
    if wanted and set(wanted) - {it.name for _, it in _declared}:
        load_plugins()
    return {it.name: it for _, it in _declared}


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"
