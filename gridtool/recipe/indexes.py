"""Sources that are indexes, or have one beside them. Either way, the result is what the files would give."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gridtool.cache.sidecars import places_for
from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.builtin import GRIB, INDEX
from gridtool.formats.format import GridFormat
from gridtool.formats.index import SUFFIX
from gridtool.formats.index.files import IndexedFile, StaleError
from gridtool.formats.index.names import Names
from gridtool.formats.index.pages import damaged
from gridtool.formats.probe import Probe
from gridtool.io.containers.members import Member
from gridtool.io.source import Location
from gridtool.model import roles
from gridtool.model.dataset import Dataset
from gridtool.recipe import choose
from gridtool.recipe.era5.geopotential import SURFACE_Z
from gridtool.recipe.era5.versions import EXPVER
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.scan import Source
from gridtool.store.typed import Json

if TYPE_CHECKING:
    from gridtool.formats.index.source import GridIndex

PICKING, JOINING = {"vars", "drop", "rename"}, {"concat_dim", "overlap", "fill_gaps"}
# No other option leaves the joining of files as it is.
_CUTTING, _AFTER_JOINING = {"sel", "isel"}, {"unpack", "keepbits"}


class _Whole(NamedTuple):
    """An index's joined dataset, as one source."""

    dataset: Dataset

    def __str__(self) -> str:
        return self.dataset.name

    def header(self) -> tuple[GridFormat, Dataset]:
        return INDEX, self.dataset


class Resolved(NamedTuple):
    sources: Sequence[Source]
    recipe: Recipe
    indexes: Sequence["GridIndex"] = ()  # those that stand for their files
    notes: tuple[str, ...] = ()

    def finish(self, dataset: Dataset) -> Dataset:
        """Make the files of each index one origin, so that only those that are read are looked at."""
        if not self.indexes:
            return dataset.noting(*self.notes)
        from gridtool.formats.index.joined import watched

        own, others = (
            [it.files for it in self.indexes],
            (it for it in dataset.files if not isinstance(it, IndexedFile)),
        )
        return watched(replace(dataset, files=(*own, *others)), own)


def resolved(paths: Sequence[Location], recipe: Recipe, is_plain: bool) -> Resolved:
    """`is_plain` says that the sources neither extend a store nor are compared with one."""
    found = {it: INDEX.index_at(it) for it in paths if it.suffix == SUFFIX and INDEX.sniff(Probe(it))}
    if not found:
        return _beside(paths[0], recipe, is_plain) if len(paths) == 1 else Resolved(paths, recipe)
    if len(paths) > 1:  # a glob such as `era5/*` matches an index along with its files
        given = {it.absolute() for it in paths}
        paths = [
            it
            for it in paths
            if it not in found
            or len(found[it].files) >= len(paths)
            or not given.issuperset(found[it].files.locations())
        ]
    sources, expanded, options = list[Source](), [], recipe.given
    for path in paths:
        if (index := found.get(path)) is None:
            sources.append(path)
            continue
        own = remembered(index)
        if len(paths) == 1 and is_plain and _stands_in(index, rest := _beyond(recipe, own)):
            return Resolved([_Whole(index.dataset)], rest)
        if len(paths) > 1 and own.keys() & PICKING:  # which are not meant for the other sources
            sources.append(_Whole(index.dataset))
        else:
            sources += index.entries()
            expanded.append(index)
            options = combined(own, options)
    return Resolved(sources, Recipe(options), expanded)


def remembered(index: "GridIndex") -> Json:
    options = index.catalog.header.options
    with suppress(GridtoolError, TypeError, ValueError, AttributeError):
        if options.keys() <= PICKING | JOINING and Recipe.parse(**options).given == options:
            return options
    raise damaged(index.catalog.name)


def combined(stored: Json, given: Json) -> Json:
    """An index's options with a reader's, who may use the names that the index gave."""
    if stored.get("rename") and "rename" in given:
        shown = {new: old for old, new in stored["rename"].items()}
        further = {old: new for old, new in given["rename"].items() if stored["rename"].get(old) != new}
        names = stored["rename"] | {shown.get(old, old): new for old, new in further.items()}
        final = {it: names[old] for it, old in shown.items()}
        stored = _picking_as(stored, final)
        given = _picking_as(given, final | {it: it for it in further.values()}) | {"rename": names}
    both = stored | given
    if "drop" in stored:
        both["drop"] = list(dict.fromkeys([*stored["drop"], *given.get("drop", ())]))
    return both


def _picking_as(options: Json, names: dict[str, str]) -> Json:
    return options | {
        key: [names.get(it, it) for it in options[key]] for key in options.keys() & {"vars", "drop"}
    }


def _beyond(recipe: Recipe, done: Json) -> Recipe:
    return Recipe({name: it for name, it in recipe.given.items() if done.get(name) != it})


def _stands_in(index: "GridIndex", recipe: Recipe) -> bool:
    """Whether the recipe makes of the joined dataset just what it would of the files."""
    serves, given = index.description.serves, recipe.given.keys()
    allowed = {
        "opening": _AFTER_JOINING,
        "cutting": _AFTER_JOINING | _CUTTING,
        "picking": _AFTER_JOINING | _CUTTING | PICKING,
    }
    if serves == "nothing" or not given <= allowed[serves]:
        return False
    dataset = index.dataset
    if given & PICKING:
        names = {*recipe.vars, *recipe.drop, *recipe.rename, *recipe.rename.values()}
        if {SURFACE_Z, EXPVER} & names:
            return False
        dropped = {it for pattern in recipe.drop for it in choose.names_matching(pattern, dataset.variables)}
        wanted = {it for own in recipe.vars or ["*"] for it in choose.names_matching(own, dataset.variables)}
        fields, time = set(roles.fields(dataset)), roles.time_dims(dataset)[:1]
        is_timed = any(
            it in dataset.variables[name].dims for name in wanted & fields - dropped for it in time
        )
        if not (is_timed and dropped <= fields):
            return False
    dims = {choose.new_path(recipe.rename, dim) for dim in dataset.dims}
    return {*recipe.sel, *recipe.isel} <= dims


def _beside(path: Location, recipe: Recipe, is_plain: bool) -> Resolved:
    """A lone file, through its index if that is current. The options that it remembers do not apply."""
    if isinstance(path, Path):
        places: Sequence[Location] = [it for it in places_for(path.absolute()) if os.path.isfile(it)]
    elif path.suffix.lower() in GRIB.suffixes and not isinstance(path, Member):  # others repay no request
        places = [Names(path).location(f"{path.key.rpartition('/')[2]}{SUFFIX}")]
    else:
        places = []
    notes: tuple[str, ...] = ()
    for place in places:
        try:
            if not (place.is_file() and INDEX.sniff(Probe(place))):
                continue
            index = INDEX.index_at(place)
            file = index.files[0]
            if len(index.files) > 1 or not _is_same_place(file.where, path):
                continue
            file.check()
            file.name = str(path)
            if is_plain and not index.catalog.header.options and _stands_in(index, recipe):
                return Resolved([_Whole(index.as_its_file())], recipe)
            return Resolved(index.entries(), recipe)
        except (DamageError, StaleError):
            notes = (f"did not use {place}, which is out of date or damaged; run `gridtool index {path}`",)
        except (GridtoolError, OSError):  # it is newer, or not ours to read
            pass
    return Resolved([path], recipe, notes=notes)


def _is_same_place(a: Location, b: Location) -> bool:
    return a == b or (isinstance(a, Path) and isinstance(b, Path) and a.resolve() == b.resolve())
