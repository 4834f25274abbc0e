"""`open_grid`: values from NetCDF, Zarr or raw, read on threads, cached and prefetched."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gridtool.cache.disk_tier import tier_root
from gridtool.errors import GridtoolError
from gridtool.grid.offsets import Offset, parse_offsets
from gridtool.grid.reading.fetcher import Key
from gridtool.grid.reading.indexing import Selection, outer_selection
from gridtool.grid.reading.session import Session, Settings, Stats
from gridtool.grid.variable import GridVariable, ValuesOf
from gridtool.grid.windows import Windows, window_dims
from gridtool.io.paths import PathLike, Paths, locate
from gridtool.lazy import cached_property
from gridtool.model import roles
from gridtool.model.arrays import DType, Values
from gridtool.model.boxes import Shape
from gridtool.model.dataset import Attrs, base_name, group_of, listing, look_up, path_in
from gridtool.options import check_least
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.tables import stored_stack_notes
from gridtool.runtime.closing import Closing
from gridtool.sizes import parse_size

if TYPE_CHECKING:
    import xarray

_MOST_NAMED = 1024


def open_grid(
    path: Paths,
    *,
    ref: str | None = None,
    group: str | None = None,
    decode: bool = True,
    cache: int | str = "512MB",
    cache_dir: PathLike | bool | None = None,
    cache_dir_size: int | str = "10GB",
    prefetch: bool = True,
    workers: int | None = None,
    **recipe: Any,
) -> "Grid":
    """Open NetCDF (one file, a list or a glob), Zarr, raw, or Icechunk at the branch, tag or snapshot `ref`.

    `cache` bounds the memory for decoded chunks and for reads made ahead; 0 turns both off. `decode=False`
    gives stored values. `recipe` takes `convert`'s options for choosing values, such as `overlap` or `sel`.
    """
    check_least(1, workers=workers)
    settings = Settings(
        paths=tuple(it.absolute() for it in locate(path, ref)),
        recipe=Recipe.parse(**recipe),
        cache_bytes=parse_size(cache or 0),
        cache_dir=tier_root(cache_dir) if cache_dir else None,
        cache_dir_bytes=parse_size(cache_dir_size),
        prefetch=prefetch,
        workers=workers,
    )
    return Grid(Session(settings), (group or "").strip("/"), decode)


class _NoVariableError(GridtoolError, KeyError):
    """A `KeyError` too, since a grid is indexed as a dict is."""

    __str__ = Exception.__str__


_Form = tuple[tuple[str, ...], Shape]  # a variable's dimensions, and their lengths


class _Named(NamedTuple):
    """What some names mean. A loop asks for the same ones again, and most variables share one form."""

    keys: dict[str, Key]
    forms: list[_Form]
    form_numbers: list[int]
    dims: set[str]  # that a read of them may name


class Grid(Closing):
    """A dataset, or a group in one. Variables in the groups below it are named by their paths."""

    def __init__(self, session: Session, group: str, decode: bool) -> None:
        self.session, self._dataset, self.group, self._decode = session, session.dataset, group, decode
        self._opened: dict[str, GridVariable] = {}
        self._named: dict[object, _Named] = {}
        if group not in self._dataset.groups:
            raise self._lacks(f"group {group!r}", self._dataset.groups)

    def __reduce__(self) -> tuple[object, ...]:
        return Grid, (self.session, self.group, self._decode)

    def __dask_tokenize__(self) -> object:
        return self.session.state(), self.group, self._decode

    def __getitem__(self, name: str) -> GridVariable:
        if name not in self._opened:
            self._opened[name] = GridVariable(self.session, self._key(name, None))
        return self._opened[name]

    def __contains__(self, name: str) -> bool:
        return look_up(name, self.group, self._dataset.variables) is not None

    def __iter__(self) -> Any:
        return iter(self._below(self._dataset.variables))

    @property
    def variables(self) -> dict[str, GridVariable]:
        return {name: self[name] for name in self}

    @property
    def fields(self) -> list[str]:
        """The names of the numeric data variables."""
        return self._below(roles.fields(self._dataset))

    @property
    def coords(self) -> Mapping[str, Values]:
        """The values of the variables that label the dimensions, or are named as coordinates."""
        labelled = {name for name in self._dataset.variables if name in self._dataset.dims}
        for name in self._dataset.variables:
            labelled.update(roles.referenced_by(self._dataset, name, ("coordinates",)))
        names = [base_name(path) for path in self._visible(self._dataset.variables) if path in labelled]
        return ValuesOf({name: self[name] for name in names})

    @property
    def dims(self) -> dict[str, int]:
        return {base_name(path): self._dataset.dims[path] for path in self._visible(self._dataset.dims)}

    @property
    def attrs(self) -> Attrs:
        return deepcopy(self._dataset.groups[self.group])

    @property
    def groups(self) -> dict[str, "Grid"]:
        paths = [path for path in self._dataset.groups if path and group_of(path) == self.group]
        return {base_name(path): Grid(self.session, path, self._decode) for path in paths}

    @cached_property
    def time_dim(self) -> str | None:
        return next(map(base_name, roles.time_dims(self._dataset)), None)

    @property
    def notes(self) -> tuple[str, ...]:
        """What joining the files involved, such as a gap in time."""
        return (*self._dataset.notes, *stored_stack_notes(self._dataset))

    @property
    def stats(self) -> Stats:
        return self.session.stats

    def read(
        self,
        names: str | Iterable[str] | None = None,
        indexers: Mapping[str, Any] | None = None,
        *,
        out: Mapping[str, Values] | None = None,
        decode: bool | None = None,
        **more: Any,
    ) -> dict[str, Values]:
        """Read variables together; by default, all the fields.

        Each dimension takes an integer, a slice or a list, by keyword or in `indexers`. Arrays in `out` are
        filled instead of new ones.
        """
        keys, selections = self._request(names, {**(indexers or {}), **more}, decode)
        if not isinstance(out := {} if out is None else out, Mapping):
            raise GridtoolError("out takes a dict of arrays by name, such as out={'t2m': buffer}")
        if unread := out.keys() - keys.keys():
            raise GridtoolError(f"out has {listing(unread)}, which this read does not fill")
        for (name, key), selection in zip(keys.items(), selections, strict=True):
            if out.get(name) is not None:
                _check_out(name, out[name], self.session.fetcher.variable(key).dtype, selection.shape)
        buffers = list(map(out.get, keys))
        return dict(zip(keys, self.session.read(list(keys.values()), selections, buffers), strict=True))

    def at(
        self, latitude: Any, longitude: Any, names: str | Iterable[str] | None = None
    ) -> dict[str, Values]:
        """The fields in the nearest cell to one place or many, as `points=` gives them.

        With them come the dates, `point`, `latitude`, `longitude` and `distance_km`.
        One place has no `point` axis.
        """
        from gridtool.grid.places import read_at

        keys, _ = self._request(names, {}, None)
        return read_at(self.session, keys, latitude, longitude, skips=names is None)

    def preheat(
        self, names: str | Iterable[str] | None = None, indexers: Mapping[str, Any] | None = None, **more: Any
    ) -> None:
        """Load a selection into the cache (uncompressed data, into the page cache) before it is needed."""
        keys, selections = self._request(names, {**(indexers or {}), **more}, None)
        self.session.preheat(list(keys.values()), selections)

    def windows(
        self,
        names: str | Iterable[str],
        length: int = 1,
        step: Offset = 1,
        *,
        offsets: Iterable[Offset] | None = None,
        dim: str | None = None,
        skip_missing: bool = False,
    ) -> Windows:
        """A dataset whose items are `length` times `step` apart, or the times at `offsets` from each.

        Both count steps, or are durations such as "-6h". `dim="step"` runs along the lead time of each run
        of a forecast. `skip_missing` leaves out the windows that hold a missing value.
        """
        listed = [*names] if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        if not listed or not all(isinstance(it, str) for it in listed):
            raise GridtoolError(f"windows take a variable's name or a list of names, not {names!r}")
        if not isinstance(skip_missing, bool | np.bool_):
            raise GridtoolError(f"skip_missing takes True or False, not {skip_missing!r}")
        keys = {str(name): self._key(str(name), None) for name in listed}
        dims = window_dims(self._dataset, [key.name for key in keys.values()], dim)
        parsed = parse_offsets(length, step, offsets, self._dataset.dims[dims[0]])
        windows = Windows(self.session, keys[names] if isinstance(names, str) else keys, dims, parsed)
        return windows.without_missing() if skip_missing else windows

    def to_xarray(self, **options: Any) -> "xarray.Dataset":
        """This group as a lazy dataset. `options` are `xarray.open_dataset`'s, such as `chunks`."""
        import xarray

        from gridtool.grid.xarray_view import GridEngine

        source: Any = self  # xarray hands it to the engine as it is
        return xarray.open_dataset(source, engine=GridEngine, **{"mask_and_scale": self._decode, **options})

    def close(self) -> None:
        """Stop prefetching, and release the cache and the files."""
        self.session.close()

    def __repr__(self) -> str:
        return f"<Grid {self._dataset.name!r} {self.dims}: {listing(self.fields)}>"

    def _lacks(self, what: str, others: Iterable[str]) -> GridtoolError:
        return GridtoolError(f"{self._dataset.name} has no {what}; it has {listing(others)}")

    def _key(self, name: str, decode: bool | None) -> Key:
        if path := look_up(name, self.group, self._dataset.variables):
            return Key(path, self._decode if decode is None else decode)
        if kind := self._dataset.unreadable.get(path_in(self.group, name)):
            raise GridtoolError(f"{self._dataset.name}: {name} has a {kind} type, which gridtool cannot read")
        raise _NoVariableError(f"{self._dataset.name} has no variable {name!r}; it has {listing(self)}")

    def _request(
        self, names: str | Iterable[str] | None, indexers: dict[str, Any], decode: bool | None
    ) -> tuple[dict[str, Key], list[Selection]]:
        asked = None if names is None else (names,) if isinstance(names, str) else tuple(names), decode
        keys, forms, form_numbers, dims = self._named.get(asked) or self._look_up(*asked)
        if not dims.issuperset(indexers):
            raise self._lacks(f"dimension {listing(indexers.keys() - dims)}", self.dims)
        try:
            selections = [
                outer_selection(tuple([indexers.get(dim, slice(None)) for dim in own]), shape)
                for own, shape in forms
            ]
        except TypeError:
            advice = "for labels or dates, pass sel= to open_grid"
            raise GridtoolError(f"dimensions take positions; {advice}") from None
        return keys, [selections[number] for number in form_numbers]

    def _look_up(self, names: tuple[str, ...] | None, decode: bool | None) -> _Named:
        keys = {name: self._key(name, decode) for name in (self.fields if names is None else names)}
        variables = [self._dataset.variables[key.name] for key in keys.values()]
        forms: dict[_Form, int] = {}
        numbers = [
            forms.setdefault((tuple(map(base_name, it.dims)), it.shape), len(forms)) for it in variables
        ]
        if len(self._named) >= _MOST_NAMED:
            self._named.clear()
        named = _Named(keys, list(forms), numbers, {*self.dims, *(dim for own, _ in forms for dim in own)})
        return self._named.setdefault((names, decode), named)

    def _below(self, paths: Iterable[str]) -> list[str]:
        prefix = path_in(self.group, "")
        return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]

    def _visible(self, paths: Mapping[str, object]) -> list[str]:
        """Those that a bare name means here: this group's, and those that it inherits."""
        return [path for path in paths if look_up(base_name(path), self.group, paths) == path]


def _check_out(name: str, out: object, dtype: DType, shape: Shape) -> None:
    if not (isinstance(out, np.ndarray) and out.flags.writeable):
        raise GridtoolError(f"out[{name!r}] must be a writable NumPy array")
    if (out.shape, out.dtype) != (shape, dtype):
        raise GridtoolError(f"out[{name!r}] is {out.dtype} {out.shape}, and must be {dtype} {shape}")
