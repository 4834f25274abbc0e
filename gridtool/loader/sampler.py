"""Samplers say which samples come next and own the place in the epochs. This one serves datasets."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import astuple, replace
from typing import Literal, Protocol

import numpy as np
from msgspec import Struct

from gridtool.lazy import cached_property
from gridtool.loader.order import Blocks, Share, shuffled_blocks
from gridtool.loader.skipping import Spares
from gridtool.loader.source import OpenBlocks, Reader, SampleSource
from gridtool.loader.state import VERSION, LoaderState, fingerprint, read_state
from gridtool.loader.stats import LoaderStats
from gridtool.runtime.permutation import Indices, shuffled
from gridtool.store.typed import Json, plain


class Drawn(Struct, frozen=True):
    """The samples of some batches."""

    indices: Indices
    read: Reader
    source: SampleSource  # where they and the spares can be read again
    spares: Spares


Draw = Callable[[LoaderStats], Iterator[Drawn]]  # called on a worker; may raise after what it could draw
# `plan(first, count)` is called for consecutive runs of batches, on the loop's thread.
Plan = Callable[[int, int], Draw]


class Sampler(Protocol):
    epoch: int

    @property
    def left(self) -> int:
        """Batches from the place on. While a stream's end has not been seen, more than will ever come."""

    @property
    def padding(self) -> int: ...

    @property
    def is_at_start(self) -> bool: ...

    def __len__(self) -> int:
        """Batches in a whole epoch."""

    def go_to(self, epoch: int) -> None: ...

    def open(self, reads_ahead: bool) -> AbstractContextManager[Plan]:
        """A pass from the place on."""

    def state(self, delivered: int) -> Json:
        """The place after so many batches of the pass."""

    def delivered(self, batches: int) -> None:
        """No state from before so many batches will be asked for."""

    def check(self, state: Mapping[str, object]) -> Callable[[], None]:
        """Refuse a state, or return what goes to its place."""


class IndexSampler:
    def __init__(
        self,
        source: SampleSource,
        whole: Share,
        shuffle: bool | Literal["blocks"],
        seed: int,
        blocks: Blocks | None,
    ) -> None:
        self._source, self._whole = source, whole
        self._shuffle, self._seed, self._blocks = shuffle, seed, blocks
        self.go_to(0)

    @property
    def left(self) -> int:
        return self._share.batches

    @property
    def padding(self) -> int:
        return self._share.padding

    @property
    def is_at_start(self) -> bool:
        return not self._share.start

    def __len__(self) -> int:
        return self._whole.batches

    def go_to(self, epoch: int, position: int = 0) -> None:
        self.epoch, self._share = epoch, replace(self._whole, start=position)

    @contextmanager
    def open(self, reads_ahead: bool) -> Iterator[Plan]:
        share, source = self._share, self._source
        if self._blocks:
            order = shuffled_blocks(share.length, self._blocks, self._seed, self.epoch)
        else:
            order = shuffled(share.length, self._seed, self.epoch) if self._shuffle else np.asarray
        # An array's pages are the kernel's to keep.
        blocks = OpenBlocks(source, self._blocks) if self._blocks and not source.is_array else None

        def plan(first: int, count: int) -> Draw:
            def spares(batch: int) -> Iterator[int]:
                return (order(np.array([it])).item() for it in share.neighbours(first + batch))

            def drawn() -> Iterator[Drawn]:
                indices = order(share.positions(first, count))
                read = blocks.reader_for(indices) if blocks else source.read
                return iter([Drawn(indices, read, source, spares)])

            # Blocks are opened in order. Without them, the order too is worked out on the worker.
            early = drawn() if blocks else None
            return lambda _: early or drawn()

        yield plan

    def state(self, delivered: int) -> Json:
        position = self._share.position_after(delivered) if delivered else self._share.start
        epoch, position = (
            (self.epoch + 1, 0) if position == self._whole.length > 0 else (self.epoch, position)
        )
        state: Json = plain(self._state_at(epoch, position, self._fingerprint))
        return state

    def delivered(self, batches: int) -> None:
        """Any place can be worked out, so nothing is kept for them."""

    def check(self, state: Mapping[str, object]) -> Callable[[], None]:
        saved = read_state(state)
        saved.check_fits(self._state_at(0, 0, self._fingerprint if saved.dataset else None))
        return lambda: self.go_to(saved.epoch, saved.position)

    @cached_property
    def _fingerprint(self) -> dict[str, str]:
        with self._source.turn:
            return fingerprint(self._source)

    def _state_at(self, epoch: int, position: int, dataset: dict[str, str] | None) -> LoaderState:
        blocks = list(astuple(self._blocks)) if self._blocks else None
        length = self._whole.length
        return LoaderState(VERSION, epoch, position, length, self._seed, self._shuffle, blocks, dataset)
