"""What the runner needs from a kind of dataset. A new kind subclasses `Kind` and joins `run.KINDS`."""

import glob
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar, TypeVar

from gridtool.benchmark.record import PreparedCopy
from gridtool.benchmark.workspace import Workspace
from gridtool.model.arrays import Values
from gridtool.printing import command_words
from gridtool.store.typed import Json

T = TypeVar("T")
BASELINE = "traditional"
INDEX = "index"  # the layout that is no copy of the values


@dataclass(frozen=True)
class BenchSettings:
    steps: int
    compute_ms: float
    seed: int
    workers: int
    limit_bytes: int
    repeat: int = 5
    budget_s: float | None = None  # for one method on one workload
    index_dir: str | None = None  # as given, for the commands that are suggested
    ref: str | None = None  # likewise
    is_brief: bool = False  # whether the run chooses how much to time, so as to end within half a minute
    allowed_s: float | None = None  # for the whole run, where the user has not said how much to time


@dataclass
class Delivery:
    """Where a method leaves what it read, and what it knows of the reading."""

    values: Any
    compute_s: float | None = None  # time that the workload itself spent between reads
    hit_rate: float | None = None
    open_s: float = 0  # time spent on opening files as they came to be needed

    @contextmanager
    def opening(self) -> Iterator[None]:
        start = perf_counter()
        yield
        self.open_s += perf_counter() - start


@dataclass(frozen=True)
class ReadTask(ABC):
    """The reads of one sample. It is pickled to each method's process, and only `read` is on the clock."""

    description: str
    nbytes: int

    @abstractmethod
    def rehearsal(self) -> "ReadTask":
        """The least work that still uses all of a method's code."""

    def blank(self, last: Delivery | None) -> Delivery:
        """An empty delivery, which may reuse the memory of the `last` but holds none of its values."""
        return Delivery([])

    def arrays(self, delivery: Delivery) -> list[Values]:
        """What was delivered, for comparing."""
        return list(delivery.values)


Reader = Callable[[Any, Delivery], None]  # given a task


@dataclass(frozen=True)
class Method:
    # Given an entry's source, and the workers. Entering it is timed as the cost of opening.
    open: Callable[[Any, int], AbstractContextManager[Reader]]
    layout: str  # what it reads, in its kind's words
    is_careful: bool = False  # a careful way without gridtool; gains are also given over the best of these
    variant_of: str | None = None  # a method that needs the same made, and stands for both in a verdict


@dataclass(frozen=True)
class MethodInput:
    """What one method reads in one workload."""

    source: Any
    files: list[Path]  # the files and folders to evict
    layout: PreparedCopy | None = None  # None for the user's data as it is
    typical: tuple[Any, ReadTask] | None = None  # a source and a task to time for `whole_read_s` instead


@dataclass(frozen=True)
class Skip:
    reason: str


@dataclass(eq=False)
class Kind(ABC):
    """One dataset under test. With no paths, it generates its own."""

    name: ClassVar[str]
    workloads: ClassVar[Collection[str]]
    methods: ClassVar[Mapping[str, Method]]
    default_limit: ClassVar[str] = "100MB"
    brief_limit: ClassVar[str | None] = None  # for a run without gates, if it is less

    given: list[str]  # how the user spelled `paths`, globs and all, for the commands that are suggested
    paths: list[Path]
    settings: BenchSettings
    workspace: Workspace
    notes: list[str] = field(default_factory=list)
    stored_bytes: int | None = None  # of `paths`, if choosing the part has shown it

    @abstractmethod
    def __post_init__(self) -> None:
        """Choose the leading part of the data that is to be timed."""

    @staticmethod
    @abstractmethod
    def accepts(path: Path) -> bool: ...

    @abstractmethod
    def describe(self) -> Json:
        """For the record: `format`, the leading `part` in words or None, and `contents`.

        Two runs did the same work if their `contents` and their tasks' descriptions are equal.
        """

    @abstractmethod
    def task(self, workload: str) -> ReadTask | Skip:
        """Plan the reads, or say why this data cannot have such a workload."""

    def growth(self) -> float:
        """How many times the timed part the whole source is. Copies grow so, in size and in time to make."""
        return 1

    def whole_copy(self, copy: PreparedCopy) -> tuple[float, float | None]:
        """The bytes of such a copy of the whole source, and the seconds to make it."""
        return self.growth() * copy.stored_bytes, copy.convert_s and self.growth() * copy.convert_s

    def whole_read_s(self, workload: str, method: str, open_s: float, read_s: float) -> float:
        """What the workload would take on the whole source, given its times on the timed part."""
        return open_s + read_s

    def command(self, verb: str, *more: str, options: Iterable[str] = ()) -> str | None:
        """A command on the user's files, if there are any, and `more` paths."""
        return (
            " ".join(command_words(verb, [*_as_pattern(self.given), *more], options)) if self.paths else None
        )

    @abstractmethod
    def enter(self, method: str, workload: str) -> MethodInput | Skip:
        """Make what the method needs, or say why it does not apply."""

    @abstractmethod
    def compare(self, task: Any, values: list[Values], expected: list[Values]) -> str | None:
        """How `values` differ from the baseline's, if they do."""


def _as_pattern(names: list[str]) -> list[str]:
    """The glob that the shell may have expanded to `names`, if one matches just those."""
    if len(names) > 2:
        start = os.path.commonprefix(names)  # noqa: RUF071 (by characters)
        end = os.path.commonprefix([it.removeprefix(start)[::-1] for it in names])[::-1]  # noqa: RUF071
        if sorted(glob.glob(pattern := f"{start}*{end}")) == names:
            return [pattern]
    return names


def spread(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` of them, evenly spaced and ending with the last."""
    count = min(count, len(items))
    return [items[(it + 1) * len(items) // count - 1] for it in range(count)]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def count_unequal(values: list[Values], expected: list[Values], noun: str) -> str | None:
    same = sum(left.tobytes() == right.tobytes() for left, right in zip(values, expected, strict=False))
    wrong = max(len(values), len(expected)) - same
    return f"{wrong} of {counted(len(expected), noun)} differ" if wrong else None
