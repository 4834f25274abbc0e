"""Check that files agree where they must, and say which two do not."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.formats.table.options import ROW
from gridtool.model.arrays import Array, Values, same_values
from gridtool.model.boxes import whole
from gridtool.model.dataset import Dataset, Variable, base_name, listing, same_attr
from gridtool.model.packing import stored_form
from gridtool.model.physical import physical
from gridtool.model.roles import canonical, has_dates
from gridtool.model.times import clock_of
from gridtool.recipe.cutting.cut import take
from gridtool.recipe.times.instants import Decoded
from gridtool.sizes import MiB


def align_labels(
    datasets: Sequence[Dataset], along: Collection[str | None]
) -> tuple[list[Dataset], list[str]]:
    """Make every other dimension one length, with its labels in one order. Returns notes too."""
    first: dict[str, Dataset] = {}
    reordered: dict[str, str] = {}
    aligned = []
    for dataset in datasets:
        for dim, length in dataset.dims.items():
            model = first.setdefault(dim, dataset)
            if dim in along or model is dataset:
                continue
            _check_codes(dim, model, dataset)
            if length != model.dims[dim]:
                raise GridtoolError(
                    f"the grids differ: {dim} has {model.dims[dim]} points in {model.name} "
                    f"and {length} in {dataset.name}"
                )
            if (order := _label_order(dim, model, dataset)) is not None:
                dataset = take(dataset, {dim: order})
                note = f"put {dim} of {dataset.name} and files like it in the order of {model.name}"
                reordered.setdefault(dim, note)
        aligned.append(dataset)
    return aligned, list(reordered.values())


def _check_codes(dim: str, model: Dataset, dataset: Dataset) -> None:
    """A table's codes are positions among its labels, so those cannot be put in another order."""
    ours, theirs = model.coordinate(dim), dataset.coordinate(dim)
    is_of_table = ROW in model.dims and dim.endswith("_labels")
    if is_of_table and ours and theirs and not np.array_equal(ours.data.read(), theirs.data.read()):
        raise GridtoolError(
            f"{dataset.name} and {model.name} differ in {dim}, so their codes mean different things; "
            f"convert the one's table with --labels-from {model.name}, or both tables at once"
        )


def _label_order(dim: str, model: Dataset, dataset: Dataset) -> Values | None:
    """The positions that put `dataset`'s labels in `model`'s order, if they are the same ones reordered."""
    ours, theirs = model.coordinate(dim), dataset.coordinate(dim)
    if ours is None or theirs is None or ours.data is theirs.data:
        return None
    wanted, found = (physical(dim, variable).data.read() for variable in (ours, theirs))
    if (wanted.dtype.kind in "iuf") != (found.dtype.kind in "iuf") or _same_labels(wanted, found):
        return None
    order = np.argsort(found)[np.argsort(np.argsort(wanted))]
    return order if _same_labels(wanted, found[order]) else None


def _same_labels(a: Values, b: Values, is_grid: bool = True) -> bool:
    """Equal but for rounding: one file may hold in float32 the grid that another holds in float64."""
    if "f" not in (a.dtype.kind, b.dtype.kind) or not {a.dtype.kind, b.dtype.kind} <= set("iuf"):
        return bool(same_values(a, b).all())
    slack = 1e-12 * np.abs(a[np.isfinite(a)]).max(initial=0)
    if np.allclose(a, b, rtol=0 if a.dtype == b.dtype else 2e-7, atol=slack, equal_nan=True):
        return True
    if not (is_grid and a.ndim) or not (slack := max(rounding_slack(a), rounding_slack(b))):
        return False
    # Far from the origin, a whole cell may be as small as the rounding.
    steps = abs(np.diff(a.ravel().astype(float)))
    if len(steps := steps[steps > 0]):
        slack = min(slack, np.median(steps) / 10)
    return np.allclose(a, b, rtol=0, atol=slack, equal_nan=True)


def rounding_slack(labels: Values) -> float:
    """How far arithmetic may have moved labels: in float32, if they are or once were that."""
    if labels.dtype.kind != "f":
        return 0
    labels = labels[abs(labels) < 1e19]  # not fill values
    is_single = labels.dtype == np.float32 or ((labels.astype("f4") == labels).all() and (labels % 1).any())
    return (2.4e-7 if is_single else 1e-12) * float(abs(labels).max(initial=0))


def grid_error(name: str, a: Dataset, b: Dataset) -> GridtoolError:
    """For a coordinate of one shape whose values differ."""
    ours, theirs = (physical(name, it.variables[name]) for it in (a, b))
    size = ""
    if {ours.dtype.kind, theirs.dtype.kind} <= set("iuf") and ours.text("units") == theirs.text("units"):
        gaps = (abs(x.astype(float) - y) for x, y in _pairs(ours.data, theirs.data))
        if most := max((it[it == it].max(initial=0) for it in gaps), default=0):
            size = f", by up to {most:.3g} {ours.text('units').partition(' since ')[0]}".rstrip()
    return GridtoolError(f"the grids differ: {name} has other values in {a.name} than in {b.name}{size}")


def check_alike(name: str, holders: Sequence[Dataset]) -> None:
    """The variable must measure the same thing, over the same dimensions, in every file."""
    first, ours = holders[0], holders[0].variables[name]
    for dataset in {it.variables[name].form: it for it in holders[:0:-1]}.values():
        if difference := _difference(ours, dataset.variables[name]):
            what, here, there = difference
            advice = _renaming(ours.dims, dataset.variables[name].dims)
            raise GridtoolError(
                f"{name} has {what} {here} in {first.name} and {there} in {dataset.name}{advice}"
            )
        if not ours.text("units") and dataset.variables[name].text("units"):
            first, ours = dataset, dataset.variables[name]


def _renaming(ours: tuple[str, ...], theirs: tuple[str, ...]) -> str:
    """Advice for dimensions that may differ only in name."""
    pairs = [(base_name(old), base_name(new)) for old, new in zip(theirs, ours, strict=False) if old != new]
    olds, news = {old for old, _ in pairs}, {new for _, new in pairs}
    if len(ours) != len(theirs) or not pairs or olds & news:
        return ""
    return "; if those are the same, pass " + " ".join(f"--rename {old}={new}" for old, new in pairs)


def _difference(a: Variable, b: Variable) -> tuple[str, str, str] | None:
    if a.dims != b.dims:
        return "dimensions", f"({listing(map(base_name, a.dims))})", f"({listing(map(base_name, b.dims))})"
    if a.dtype != b.dtype and not {a.dtype.kind, b.dtype.kind} <= set("iuf"):
        return "type", str(a.dtype), str(b.dtype)
    if (a.enum and a.enum.labels) != (b.enum and b.enum.labels):
        return "enum labels", *(listing(it.enum.labels if it.enum else ()) for it in (a, b))  # type: ignore[return-value]
    for key in _defining_attrs(a, b) if a.attrs is not b.attrs else ():
        if not _same_definition(a.attrs[key], b.attrs[key]):
            return key, str(a.attrs[key]), str(b.attrs[key])
    here, there = a.text("units"), b.text("units")
    if here == there or (clock_of(a) and clock_of(b)):
        return None
    is_different = has_dates(a) or has_dates(b) or (here and there and canonical(here) != canonical(there))
    return ("units", repr(here), repr(there)) if is_different else None


def _defining_attrs(a: Variable, b: Variable) -> list[str]:
    """Those that both have, and that decide what the numbers mean: of a projection, and of flags."""
    shared = [key for key in a.attrs if key in b.attrs]
    if "grid_mapping_name" in shared:
        return [key for key in shared if key == "grid_mapping_name" or not isinstance(a.attrs[key], str)]
    return [key for key in shared if key in ("flag_meanings", "flag_values", "flag_masks")]


def _same_definition(a: Any, b: Any) -> bool:
    if isinstance(a, str) and isinstance(b, str):
        return a.split() == b.split()
    return np.size(a) == np.size(b) and _same_labels(np.ravel(a), np.ravel(b), is_grid=False)


def same_variable(name: str, a: Variable, b: Variable, is_label: bool) -> bool:
    """Whether two variables of one shape mean the same, however they are packed or whatever their epochs."""
    if a.data is b.data and a.attrs is b.attrs:
        return True
    if (ours := clock_of(a)) and (theirs := clock_of(b)) and ours != theirs:
        return same_arrays(Decoded(name, a, ours), Decoded(name, b, theirs))
    if stored_form(name, a) != stored_form(name, b):
        a, b = physical(name, a), physical(name, b)
    return same_arrays(a.data, b.data, is_label=is_label)


def same_arrays(a: Array, b: Array, *, is_label: bool = False) -> bool:
    if a.content and (a.content, a.shape, a.dtype) == (b.content, b.shape, b.dtype):
        return True
    return all(_same_labels(*pair) if is_label else same_values(*pair).all() for pair in _pairs(a, b))


def _pairs(a: Array, b: Array) -> Iterator[tuple[Values, Values]]:
    boxes = a.tiling.cropped(whole(a.shape)).grouped(max(1, MiB // max(1, a.tile_bytes))).tiles()
    return ((a.read(box), b.read(box)) for box in boxes)


def merged_groups(datasets: Sequence[Dataset]) -> tuple[dict[str, dict[str, object]], list[str]]:
    """Each group's attributes from the first file that has it, and a note if others differ."""
    first: dict[str, Dataset] = {}
    differing: dict[str, None] = {}
    for dataset in datasets:
        for path, attrs in dataset.groups.items():
            kept = first.setdefault(path, dataset).groups[path]
            if kept is not attrs:
                differing |= {it: None for it in kept | attrs if not same_attr(kept.get(it), attrs.get(it))}
    note = f"the files' global attributes differ ({listing(differing, 6)}); kept those of {datasets[0].name}"
    return {path: dataset.groups[path] for path, dataset in first.items()}, [note] if differing else []
