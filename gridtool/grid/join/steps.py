"""Decide which file supplies each step of the joined dimension."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.grid.timeline import Timeline
from gridtool.lazy import cached_property
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset
from gridtool.model.times import BARE_NUMBERS, gaps

OVERLAPS = ("error", "first", "last", "keep")

# Numbers of datasets, ascending.
Holders = tuple[int, ...]


@dataclass(frozen=True)
class Arrangement:
    """Positions in the holders' steps, laid end to end."""

    chosen: Values
    dropped: Values  # repeats of a time
    kept_instead: Values  # for each of those, the chosen step of that time


class Steps:
    def __init__(
        self, datasets: Sequence[Dataset], dim: str, timeline: Timeline | None, overlap: str
    ) -> None:
        self.datasets, self.dim, self.timeline, self.overlap = datasets, dim, timeline, overlap
        self.by_time = timeline is not None and overlap != "keep"

    def instants(self, holders: Holders) -> Values:
        """The holders' times end to end; without real times, the steps are counted."""
        if self.timeline is None:
            return np.arange(sum(self.datasets[number].dims[self.dim] for number in holders))
        return np.concatenate([self.timeline.instants[number] for number in holders])

    @cached_property
    def all_times(self) -> Values:
        times = np.sort(self.instants(tuple(range(len(self.datasets)))))
        return np.asarray(
            times[np.diff(times, prepend=times[:1] - 1) > 0]
        )  # np.unique takes 20 times as long

    def arrange(self, holders: Holders) -> Arrangement:
        instants = self.instants(holders)
        if not self.by_time:
            return Arrangement(np.arange(len(instants)), instants[:0], instants[:0])
        order = np.argsort(instants, kind="stable")
        times, starts, counts = np.unique(instants[order], return_index=True, return_counts=True)
        chosen = order[starts + counts - 1 if self.overlap == "last" else starts]
        dropped = np.delete(np.arange(len(order)), chosen)
        return Arrangement(chosen, dropped, chosen[np.searchsorted(times, instants[dropped])])

    def lacking(self, holders: Holders) -> Dataset | None:
        """A file of some period that none of `holders` covers."""
        if len(holders) == len(self.datasets) or self.timeline is None:
            return None
        others = sorted(set(range(len(self.datasets))) - set(holders))
        missing = np.setdiff1d(self.all_times, self.instants(holders))
        found = (number for number in others if len(missing) and missing[0] in self.timeline.instants[number])
        return next((self.datasets[number] for number in found), None)

    def file_at(self, holders: Holders, position: int) -> str:
        ends = np.cumsum([self.datasets[number].dims[self.dim] for number in holders])
        return self.datasets[holders[np.searchsorted(ends, position, side="right")]].name

    def describe_repeat(
        self, holders: Holders, arrangement: Arrangement, number: int = 0
    ) -> tuple[str, str, str]:
        """A repeated time, and the two files that have it."""
        assert self.timeline
        positions = sorted((arrangement.kept_instead[number], arrangement.dropped[number]))
        time = self.timeline.clock.text(self.instants(holders)[positions[0]])
        return time, self.file_at(holders, positions[0]), self.file_at(holders, positions[1])

    def overlap_error(self, holders: Holders, arrangement: Arrangement) -> GridtoolError:
        time, earlier, later = self.describe_repeat(holders, arrangement)
        count = len(arrangement.dropped)
        is_whole_copy = count >= len(arrangement.chosen)
        where = f"twice in {earlier}" if earlier == later else f"in both {earlier} and {later}"
        more = f", and {count - 1:,} more steps repeat" if count > 1 else ""
        return GridtoolError(
            f"{time} is {where}{more}; --overlap first drops the later file's "
            f"copy, --overlap last drops the earlier file's, and --overlap keep drops nothing"
            + ". Files that are members or levels need --concat-dim"
            * (earlier != later and is_whole_copy)
        )

    def notes(self, holders: Holders, arrangement: Arrangement) -> list[str]:
        if self.timeline is None:
            return [f"found no usable times along {self.dim}, so the files are joined in the order given"]
        notes = (
            []
            if self.timeline.name == self.dim or not self.by_time
            else [f"ordered the files by {self.timeline.name}"]
        )
        if len(arrangement.dropped) and self.overlap != "error":
            time = self.describe_repeat(holders, arrangement)[0]
            notes.append(
                f"dropped {len(arrangement.dropped):,} repeated step(s) from {time}; kept the {self.overlap}"
            )
        if self.timeline.clock is not BARE_NUMBERS and len(at := np.flatnonzero(gaps(self.all_times))):
            before, after = map(self.timeline.clock.text, self.all_times[at[0] : at[0] + 2])
            more = f", and {len(at) - 1:,} more" if len(at) > 1 else ""
            notes.append(f"there is a gap in time from {before} to {after}{more}")
        return notes
