"""`on_error="skip"`: which failures are passed over, and what takes their place."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import cycle, islice

from gridtool.errors import ChangedError, GridtoolError, UnreachableError
from gridtool.loader.samples import Sample, duplicate
from gridtool.loader.stats import LoaderStats

# For a batch's number in its job, other samples that this rank may repeat, best first.
Spares = Callable[[int], Iterable[int]]
_MOST_SPARES = 10_000


class Skipped:
    """The class stands in the place of a sample that failed, or of a batch of nothing else."""


@dataclass(frozen=True)
class Skipping:
    keeps_step: bool  # there are other ranks, so no batch may be left out
    keeps_size: bool  # `drop_last` promises full batches

    def filled(self, samples: list[Sample], length: int, stats: LoaderStats) -> list[Sample]:
        missing = length - len(samples) if self.keeps_size else 0
        stats.repeated += missing
        return samples + [duplicate(it) for it in islice(cycle(samples), missing)]


def attempt(call: Callable[[int, Sample], Sample], stats: LoaderStats, index: int, sample: Sample) -> Sample:
    """What is no fault of the sample is raised, or else the rest of the data would silently go too."""
    try:
        return sample if sample is Skipped else call(index, sample)
    except (ChangedError, UnreachableError, MemoryError, ImportError):
        raise
    except Exception as error:
        stats.add_failure(index, f"{type(error).__name__}: {error}")
        return Skipped


def stand_in(spares: Iterable[int], make: Callable[[int], Sample], stats: LoaderStats) -> Sample:
    """A rank that had a batch less than the others would leave them waiting."""
    for index in islice(spares, _MOST_SPARES):
        if (sample := make(index)) is not Skipped:
            stats.repeated += 1
            return sample
    raise all_failed(stats, "a whole batch failed, as did all that could keep this rank in step")


def all_failed(stats: LoaderStats, what: str) -> GridtoolError:
    example = next(iter(stats.failures.values()), "")
    return GridtoolError(f'{what}, such as with {example}; on_error="raise" shows the traceback')
