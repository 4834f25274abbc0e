"""Open CSV, TSV and Parquet files under a recipe, which decides what is parsed at all."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.formats.builtin import PARQUET, TABLE
from gridtool.formats.detect import is_parquet, is_table
from gridtool.formats.table.options import ROW, Choice, Reading, Room
from gridtool.io.source import Address, Location
from gridtool.model.dataset import CHANNEL, STACK, Dataset, listing
from gridtool.recipe import choose
from gridtool.recipe.computing.statistics import tally_of
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.step import steps_of
from gridtool.recipe.steps import stack, table


def are_tables(paths: Sequence[object], recipe: Recipe) -> bool:
    by_kind = {
        isinstance(path, Path | Address) and is_table(path, any_name="delimiter" in recipe.dialect): path
        for path in paths
    }
    if len(by_kind) > 1:
        raise GridtoolError(f"{by_kind[True]} is a table and {by_kind[False]} is not; convert them apart")
    if False in by_kind and (recipe.dialect or table.STEP in steps_of(recipe)):
        raise GridtoolError(
            f"{paths[0]} is not a CSV or TSV file, so options such as --missing and --text do not apply"
        )
    return True in by_kind


def read_tables(
    paths: Sequence[Location], recipe: Recipe, as_series: bool, room: Room, workers: int | None
) -> Dataset:
    if as_series or recipe.concat_dim not in (None, ROW) or recipe.overlap != "error":
        raise GridtoolError(
            f"{paths[0]}: tables take no --append, --concat-dim or --overlap; "
            "give all the files at once, and they are joined along row"
        )
    if isinstance(fills := recipe.fill_missing, dict):
        fills = fills | {old: fills[new] for old, new in recipe.rename.items() if new in fills}
    reading = Reading(recipe.dialect, recipe.missing, recipe.decimal, fills, recipe.labels_from)
    choice, by_kind = partial(_choice, recipe, str(paths[0])), {is_parquet(path): path for path in paths}
    if len(by_kind) > 1:
        raise GridtoolError(f"{by_kind[True]} is Parquet and {by_kind[False]} is text; convert them apart")
    if True in by_kind:
        dataset = PARQUET.open_all(paths, reading, choice, room)
    else:
        dataset = TABLE.open_all(paths, reading, choice, room, workers)
    return choose.rename(dataset, recipe.rename)


def _choice(recipe: Recipe, source: str, names: list[str]) -> Choice:
    choose.check_known("--rename", recipe.rename, [*names, ROW], source)
    old = {recipe.rename.get(name, name): name for name in names}
    either = {name: name for name in names} | old

    def meant(option: str, patterns: list[str]) -> list[str]:
        choose.check_known(option, patterns, either, source)
        return [either[name] for it in patterns for name in choose.names_matching(it, either)]

    kept = set(meant("--vars", recipe.vars) or names) - set(meant("--drop", recipe.drop))
    if not kept:
        raise GridtoolError(f"{source}: --drop leaves no variable")
    # These need a column's full precision before it is stacked.
    is_changed = any(it.apply and it.derives and it.order < stack.STEP.order for it in steps_of(recipe))
    is_precise = is_changed or recipe.sel or recipe.stack_dtype == "float64"
    stacked = [old[name] for it in recipe.stack for name in choose.names_matching(it, old) if name != ROW]
    wanted = [name for name in names if name in kept]
    named = [old[name] for name in recipe.stack if name in old]
    return Choice(wanted, meant("--text", recipe.text), [] if is_precise else stacked, stacked, named)


def stored_stack_notes(dataset: Dataset) -> list[str]:
    """What the conversion of a table said of its stack's missing cells, said again for the store."""
    data, counts = dataset.variables.get(STACK), dataset.variables.get("channel_missing")
    if not data or not counts or data.dims != (ROW, CHANNEL) or CHANNEL not in dataset.variables:
        return []
    if tally_of(dataset):  # it is not stored, and counting would read it all
        return []
    names = dataset.variables[CHANNEL].data.read()[counts.data.read() > 0].tolist()
    cause = f"the stack has missing or infinite cells in {listing(names, 6)}"
    return [f"{cause}; convert the table with --fill-missing to fill the missing ones"] if names else []
