"""The labels of one table, for another split of it to number its own by."""

from collections.abc import Collection, Mapping, Sequence

from gridtool.errors import GridtoolError
from gridtool.formats.table.names import label_names
from gridtool.formats.table.options import ROW
from gridtool.model.arrays import TEXT
from gridtool.model.dataset import CHANNEL, Dataset, listing


def labels_in(dataset: Dataset) -> dict[str, list[str]]:
    """By the name of their variable, which outlasts a stack. A column of plain text has an empty list."""
    if ROW not in dataset.dims:
        raise GridtoolError(f"--labels-from {dataset.name}: it has no dimension {ROW}, so it is no table")
    texts = {name: it for name, it in dataset.variables.items() if it.dtype == TEXT and name != CHANNEL}
    plain = label_names([name for name, it in texts.items() if it.dims == (ROW,)], ())
    coded = {name: it.data.read().tolist() for name, it in texts.items() if it.dims == (name,) != (ROW,)}
    return {name: [] for name in plain.values()} | coded


def by_column(shared: Mapping[str, list[str]] | None, names: Collection[str]) -> dict[str, list[str]]:
    if not shared:
        return {}
    return {name: shared[it] for name, it in label_names(names, names).items() if it in shared}


def check_known(column: str, used: Collection[str], labels: Sequence[str]) -> None:
    if unknown := sorted(set(used) - set(labels)):
        raise GridtoolError(
            f"column {column} has labels that --labels-from lacks: {listing(list(map(repr, unknown)), 6)}; "
            "pass --missing for each to leave it without a number, or --text or --drop for the column"
        )
