"""What an open grid hands out: variables, indexed like NumPy arrays."""

import math
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gridtool.grid.reading.fetcher import Key
from gridtool.grid.reading.indexing import basic_items, outer_selection
from gridtool.grid.reading.session import Session
from gridtool.model.arrays import Values
from gridtool.model.dataset import base_name

# Each may cost a chunk.
_FINGERPRINT_CELLS = 16


class GridVariable:
    def __init__(self, session: Session, key: Key) -> None:
        self._session, self._key = session, key
        variable = session.fetcher.variable(key)
        self.name, self.shape, self.dtype = key.name, variable.shape, variable.dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.dims, self.attrs = tuple(map(base_name, variable.dims)), deepcopy(variable.attrs)
        self.chunks = variable.data.tiling.largest if variable.data.is_chunked else None

    def __getitem__(self, key: object) -> Any:
        """The values, in an array that is the caller's own."""
        if (items := basic_items(key, self.ndim)) is not None:
            (values,) = self._session.read((self._key,), (outer_selection(items, self.shape),), (None,))
            return values if values.ndim else values[()]
        return self._session.gather(self._key, key)

    def take(self, indices: object) -> Values:
        """Many positions along the first axis, in one read."""
        return np.asarray(self[np.asarray(indices)])

    def __getitems__(self, indices: object) -> list[Values]:
        """PyTorch's DataLoader reads a batch through this."""
        return list(self.take(indices))

    def fingerprint(self) -> object:
        """What a Loader's state knows this by: name, shape, coordinates, and cells along the diagonal."""
        dataset, last = self._session.dataset, _FINGERPRINT_CELLS - 1
        dims = [dim for dim in dataset.variables[self._key.name].dims if dim in dataset.variables]
        coordinates = [GridVariable(self._session, Key(dim, False))[...] for dim in dims]
        places = {tuple(n * (length - 1) // last for length in self.shape) for n in range(last + 1)}
        return self.name, self.shape, coordinates, [self[it] for it in sorted(places) if self.size]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name} is a scalar, and has no length")
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        return np.asarray(self[...], self.dtype if dtype is None else dtype)

    def __repr__(self) -> str:
        lengths = ", ".join(f"{dim}={length}" for dim, length in zip(self.dims, self.shape, strict=True))
        return f"<{self.name!r} {self.dtype} ({lengths})>"


class ValuesOf(Mapping[str, Values]):
    """Variables' values by name, each read when it is looked up."""

    def __init__(self, variables: dict[str, GridVariable]) -> None:
        self._variables = variables

    def __getitem__(self, name: str) -> Values:
        return np.asarray(self._variables[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)
