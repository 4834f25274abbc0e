"""The erasure codes, from pyeclib."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from gridtool.errors import GridtoolError
from gridtool.extras import require
from gridtool.io.source import Buffer
from gridtool.lazy import cached_property
from gridtool.sizes import MiB

DATA_CELLS = 20
_LOCAL_GROUPS = 2
_BACKENDS: dict[str, dict[str, Any]] = {
    "rs": {"ec_type": "isa_l_rs_cauchy"},
    "lrc": {"ec_type": "isa_l_rs_lrc", "local_parity": _LOCAL_GROUPS},
}
_PARITY_CELLS = {"rs": range(1, 11), "lrc": range(3, 5)}


@dataclass(frozen=True)
class Code:
    """A stripe's cells are numbered with the data first, then the parity."""

    name: str
    parity_cells: int

    def __post_init__(self) -> None:
        if self.name not in _BACKENDS:
            raise GridtoolError(f"--code {self.name} is unknown; choose from {', '.join(_BACKENDS)}")
        if self.parity_cells not in (allowed := _PARITY_CELLS[self.name]):
            low, high = (100 * cells // DATA_CELLS for cells in (allowed[0], allowed[-1]))
            raise GridtoolError(f"--overhead is a percentage from {low} to {high} with --code {self.name}")

    @classmethod
    def with_overhead(cls, name: str, percent: float) -> Self:
        return cls(name, round(percent * DATA_CELLS / 100) if 0 < percent < 100 else 0)

    @property
    def width(self) -> int:
        return DATA_CELLS + self.parity_cells

    @property
    def tolerance(self) -> int:
        """How many cells a stripe can lose, whichever they are."""
        return self.parity_cells - (_LOCAL_GROUPS - 1 if self.name == "lrc" else 0)

    def helpers(self, lost: int) -> list[int]:
        """The fewest cells that rebuild one lost data cell."""
        size = DATA_CELLS // _LOCAL_GROUPS
        group = lost // size
        local = [*range(group * size, (group + 1) * size), self.width - _LOCAL_GROUPS + group]
        return [cell for cell in (local if self.name == "lrc" else range(DATA_CELLS + 1)) if cell != lost]


class Coder:
    """pyeclib's fragments are cells behind a header that is the same in every stripe, so none is stored."""

    def __init__(self, code: Code, cell_bytes: int) -> None:
        self._library = require("pyeclib.ec_iface", "parity, which works on Linux only,")
        self._driver = self._library.ECDriver(k=DATA_CELLS, m=code.parity_cells, **_BACKENDS[code.name])
        self._cell_bytes = cell_bytes
        # Once glibc has freed a block this large, it keeps each stripe's buffers for the next.
        bytes(16 * MiB)

    def new_stripe(self) -> Buffer:
        """A buffer to read a stripe's data into. pyeclib takes this kind, but no bytearray."""
        return ctypes.create_string_buffer(DATA_CELLS * self._cell_bytes)

    def encode(self, stripe: Buffer) -> list[memoryview]:
        """Every cell of the stripe whose data is given."""
        return [memoryview(fragment)[-self._cell_bytes :] for fragment in self._driver.encode(stripe)]

    def rebuild(self, cells: Mapping[int, bytes], lost: int) -> bytes | None:
        """The cell `lost`, or None where `cells` are too few."""
        fragments = [self._headers[number] + cell for number, cell in sorted(cells.items())]
        try:
            return bytes(self._driver.reconstruct(fragments, [lost])[0][-self._cell_bytes :])
        except self._library.ECDriverError:
            return None

    @cached_property
    def _headers(self) -> list[bytes]:
        fragments = self._driver.encode(bytes(DATA_CELLS * self._cell_bytes))
        return [fragment[: -self._cell_bytes] for fragment in fragments]
