"""Decide which file supplies each step of the joined dimension."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Array, InMemory, Values
from gridtool.model.dataset import Dataset, listing
from gridtool.model.joined import Interleaved, joined
from gridtool.model.selected import Positions, take_along
from gridtool.model.times import BARE_NUMBERS, NO_TIME
from gridtool.recipe.times.instants import BLOCK_STEPS, blocks, compact, fused, neighbours, usual_step
from gridtool.recipe.times.timeline import Timeline
from gridtool.runtime.memory_cap import make_room

# Numbers of datasets, ascending. A position counts their steps, laid end to end.
Holders = tuple[int, ...]

GAP_NOTE = "there is a gap in time"


class Period(Struct, frozen=True):
    """All the steps of some stretch of time."""

    times: Values  # ascending, each once
    chosen: Values  # the position that supplies each time
    dropped: Values  # the other positions
    repeated: Values  # for each of those, the index of its time


class Arrangement(Struct, frozen=True):
    chosen: list[Positions]
    winners: Counter[str]  # for each file, how many repeats gave way to it
    losers: Counter[str]

    def apply(self, whole: Array, axis: int) -> Array:
        """The chosen steps of the holders' arrays, given end to end."""
        is_held = isinstance(whole, InMemory)
        parts = [
            take_along(whole, axis, it) if is_held or isinstance(it, range) else Interleaved(whole, axis, it)
            for it in self.chosen
        ]
        return joined(parts, axis)


class Steps:
    def __init__(
        self, datasets: Sequence[Dataset], dim: str, timeline: Timeline | None, overlap: str
    ) -> None:
        self.datasets, self.dim, self.timeline, self.overlap = datasets, dim, timeline, overlap
        self.by_time = timeline is not None and overlap != "keep"
        self.everyone = tuple(range(len(datasets)))

    def count(self, holders: Holders) -> int:
        return sum(self.datasets[number].dims[self.dim] for number in holders)

    def instants(self, holders: Holders) -> Array:
        assert self.timeline
        return joined([self.timeline.parts[number] for number in holders], 0)

    def files_at(self, holders: Holders, positions: Values) -> Values:
        """The number of the dataset that each position lies in."""
        ends = np.cumsum([self.datasets[number].dims[self.dim] for number in holders])
        return np.asarray(np.array(holders)[np.searchsorted(ends, positions, side="right")])

    def periods(self, holders: Holders) -> Iterator[Period]:
        """The steps in order of time. Only blocks that overlap in time are in memory together."""
        instants = self.instants(holders)
        lows = sorted((int(values.min()), start) for start, values in blocks(instants))
        waiting: list[tuple[Values, Values]] = []
        count = left_over = 0
        for number, (_, start) in enumerate(lows):
            stop = min(start + BLOCK_STEPS, instants.shape[0])
            waiting.append((instants.read((slice(start, stop),)), np.arange(start, stop)))
            count += stop - start
            is_last = number == len(lows) - 1
            if count < 2 * left_over and not is_last:  # or times in no order would be sorted over and over
                continue
            step_bytes = 96 if count > 8 * BLOCK_STEPS else 16  # at worst, for times in no order or in some
            make_room(96 * count, f"ordering {self.dim}", step_bytes * instants.shape[0])
            times, positions = map(np.concatenate, zip(*waiting, strict=True))
            if not (times[1:] > times[:-1]).all():
                order = np.lexsort((positions, times))
                times, positions = times[order], positions[order]
            ready = count if is_last else int(np.searchsorted(times, lows[number + 1][0]))
            if ready:
                yield self._period(times[:ready], positions[:ready])
            waiting = [(times[ready:], positions[ready:])]
            count = left_over = count - ready

    def _period(self, times: Values, positions: Values) -> Period:
        is_first = np.diff(times, prepend=times[0] - 1) > 0
        is_kept = np.roll(is_first, -1) if self.overlap == "last" else is_first
        repeated = np.cumsum(is_first)[~is_kept] - 1
        return Period(times[is_kept], positions[is_kept], positions[~is_kept], repeated)

    def arrange(self, holders: Holders) -> Arrangement:
        winners, losers = Counter[str](), Counter[str]()
        if not self.by_time:
            return Arrangement([range(self.count(holders))], winners, losers)
        chosen: list[Positions] = []
        total = self.count(holders)
        for period in self.periods(holders):
            chosen += (parts := compact(period.chosen))
            held = sum(it.nbytes for it in parts if not isinstance(it, range))
            make_room(held, f"ordering {self.dim}", 16 * total)
            if not len(period.dropped):
                continue
            for tally, positions in ((winners, period.chosen[period.repeated]), (losers, period.dropped)):
                numbers, counts = np.unique(self.files_at(holders, positions), return_counts=True)
                for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
                    tally[self.datasets[number].name] += count
        return Arrangement(fused(chosen) or [range(0)], winners, losers)

    def lacking(self, holders: Holders) -> Dataset | None:
        """A file of some period that none of `holders` covers."""
        if holders == self.everyone or self.timeline is None:
            return None
        for period in self.periods(self.everyone):
            suppliers, others = (self.files_at(self.everyone, it) for it in (period.chosen, period.dropped))
            is_covered = np.isin(suppliers, holders)
            is_covered[period.repeated[np.isin(others, holders)]] = True
            if not is_covered.all():
                return self.datasets[int(suppliers[is_covered.argmin()])]
        return None

    def describe_repeat(
        self, holders: Holders, period: Period | None = None, number: int = 0
    ) -> tuple[str, str, str]:
        """A repeated time, by default the first, and the two files that have it."""
        assert self.timeline
        period = period or next(it for it in self.periods(holders) if len(it.dropped))
        at = period.repeated[number]
        files = self.files_at(holders, np.sort([period.chosen[at], period.dropped[number]]))
        earlier, later = (self.datasets[it].name for it in files)
        return self.timeline.clock.text(period.times[at]), earlier, later

    def overlap_error(self, holders: Holders, arrangement: Arrangement) -> GridtoolError:
        time, earlier, later = self.describe_repeat(holders)
        count = arrangement.losers.total()
        is_whole_copy = 2 * count >= self.count(holders)
        where = f"twice in {earlier}" if earlier == later else f"in both {earlier} and {later}"
        more = f", and {count - 1:,} more steps repeat" if count > 1 else ""
        return GridtoolError(
            f"{time} is {where}{more}; --overlap first drops the later file's "
            f"copy, --overlap last drops the earlier file's, and --overlap keep drops nothing"
            + ". Files that are members or levels need --concat-dim"
            * (earlier != later and is_whole_copy)
        )

    def overlap_note(self, holders: Holders, arrangement: Arrangement) -> str:
        time = self.describe_repeat(holders)[0]
        winners, losers = (
            listing((f"{name} ({count:,})" for name, count in tally.most_common()), 6)
            for tally in (arrangement.winners, arrangement.losers)
        )
        return (
            f"dropped {arrangement.losers.total():,} repeated step(s) from {time}; "
            f"kept the {self.overlap} by the files' first times: those of {winners}, not of {losers}"
        )

    def notes(self) -> list[str]:
        if self.timeline is None:
            return [f"found no usable times along {self.dim}, so the files are joined in the order given"]
        is_plain = self.timeline.name == self.dim or not self.by_time
        notes = [] if is_plain else [f"ordered the files by {self.timeline.name}"]
        if self.timeline.clock is BARE_NUMBERS:
            return notes
        # Uneven months and years skip no time.
        longest = 1.5 * usual_step(it.times for it in self.periods(self.everyone))
        count, start, length = 0, NO_TIME, 0
        for times, steps in neighbours(it.times for it in self.periods(self.everyone)):
            at = np.flatnonzero(steps > longest)
            if len(at) and not count:
                start, length = times[at[0]], steps[at[0]]
            count += len(at)
        if count:
            before, after = map(self.timeline.clock.text, (start, start + length))
            more = f", and {count - 1:,} more" if count > 1 else ""
            notes.append(f"{GAP_NOTE} from {before} to {after}{more}")
        return notes
