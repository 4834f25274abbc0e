"""Records chosen by number, by range or at random."""

import random
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Literal, Unpack, cast, overload

from gridtool.errors import GridtoolError
from gridtool.io.paths import PathLike, Paths
from gridtool.options import check_least
from gridtool.runtime.threads import Progress
from gridtool.text.dialect import DialectOptions
from gridtool.text.reader import ReadOptions, Text, open_text
from gridtool.text.records import as_lines
from gridtool.text.shuffle import Shuffled, decoded

_SAMPLE_BATCH = 1000


class Rows(chain[str]):
    """Iterate over either the records or their `blocks` of UTF-8, in which each is ended by LF."""

    blocks: Iterable[bytes | memoryview]

    @classmethod
    def of(cls, batches: Iterable[Iterable[str]], blocks: Iterable[bytes | memoryview]) -> "Rows":
        rows = cast(Rows, cls.from_iterable(batches))
        rows.blocks = blocks
        return rows


class _Options(ReadOptions, total=False):
    sample: int | None
    shuffle: bool
    seed: int
    with_header: bool
    on_note: Callable[[str], None] | None


@overload
def rows(
    file: Paths, *selection: int | str, count: Literal[False] = False, **options: Unpack[_Options]
) -> Rows: ...
@overload
def rows(file: Paths, *selection: int | str, count: bool, **options: Unpack[_Options]) -> Rows | int: ...
def rows(
    file: Paths,
    *selection: int | str,
    sample: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    count: bool = False,
    with_header: bool = False,
    index_dir: PathLike | None = None,
    progress: Progress | None = None,
    on_note: Callable[[str], None] | None = None,
    **dialect: Unpack[DialectOptions],
) -> Rows | int:
    """Stream the records that `selection` names (`7`, `"10:20"`), a `sample` of them, or else all.

    With `shuffle` they come in an order that `seed` picks.
    With `count`, return how many records there are. `on_note` is told what was inferred of a table.
    """
    if bool(selection) + (sample is not None) + count > 1:
        raise GridtoolError("give only one of record numbers, --sample and --count")
    if shuffle and count:
        raise GridtoolError("give only one of --shuffle and --count")
    check_least(0, sample=sample, seed=seed)
    choices = [_parse(str(choice)) for choice in selection] or [slice(None)]
    text = open_text(file, progress=progress, index_dir=index_dir, **dialect)
    if on_note:
        for note in text.notes:
            on_note(note)
    if count:
        return len(text)
    top = [header] if with_header and (header := text.header) is not None else []
    if sample is not None:
        batches = chain([top], _sample(text, sample, seed))
        return Rows.of(batches, map(as_lines, batches))
    if shuffle:
        blocks = Shuffled(text, [_range(text, choice) for choice in choices], seed).blocks()
        return Rows.of(chain([top], map(decoded, blocks)), chain([as_lines(top)], (it for it, _ in blocks)))
    picks = [top, *([_record(text, it)] if isinstance(it, int) else _range(text, it) for it in choices)]
    return Rows.of(
        (text.between(it.start, it.stop) if isinstance(it, range) else it for it in picks),
        chain.from_iterable(
            text._lines(it.start, it.stop) if isinstance(it, range) else [as_lines(it)] for it in picks
        ),
    )


def _parse(choice: str) -> int | slice:
    if re.fullmatch(r"-?\d+", choice):
        return int(choice)
    if bounds := re.fullmatch(r"(-?\d+)?:(-?\d+)?", choice):
        return slice(*(bound and int(bound) for bound in bounds.groups()))
    raise GridtoolError(f"{choice!r} is not a record number, a range such as 10:20, or an option of rows")


def _record(text: Text[str, list[str]], number: int) -> str:
    try:
        return text[number]
    except IndexError as error:
        raise GridtoolError(str(error)) from None


def _range(text: Text[str, list[str]], choice: int | slice) -> range:
    if isinstance(choice, int):
        _record(text, choice)  # which refuses a number that is out of range
        choice = slice(choice, choice + 1 or None)
    return range(len(text))[choice]


def _sample(text: Text[str, list[str]], size: int, seed: int) -> Iterator[list[str]]:
    if size > (most := len(text)):
        raise GridtoolError(f"{text.name}: --sample takes 0 to {most}, the number of records, not {size}")
    numbers = random.Random(seed).sample(range(most), size)
    batches = (numbers[first : first + _SAMPLE_BATCH] for first in range(0, size, _SAMPLE_BATCH))
    return map(text.take, batches)
