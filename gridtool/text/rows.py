"""Records chosen by number, by range or at random."""

import random
import re
from collections.abc import Iterator
from itertools import chain
from typing import Literal, overload

from gridtool.errors import GridtoolError
from gridtool.storage.paths import Paths
from gridtool.storage.threads import Progress
from gridtool.text.reader import Text, open_text

_SAMPLE_BATCH = 1000


@overload
def rows(
    file: Paths,
    *selection: int | str,
    sample: int | None = None,
    seed: int = 0,
    count: Literal[False] = False,
    format: str | None = None,
    encoding: str | None = None,
    progress: Progress | None = None,
) -> Iterator[str]: ...
@overload
def rows(
    file: Paths,
    *selection: int | str,
    sample: int | None = None,
    seed: int = 0,
    count: bool,
    format: str | None = None,
    encoding: str | None = None,
    progress: Progress | None = None,
) -> Iterator[str] | int: ...
def rows(
    file: Paths,
    *selection: int | str,
    sample: int | None = None,
    seed: int = 0,
    count: bool = False,
    format: str | None = None,
    encoding: str | None = None,
    progress: Progress | None = None,
) -> Iterator[str] | int:
    """Stream the records that `selection` names (`7`, `"10:20"`), a `sample` of them, or else all.

    With `count`, return how many records there are.
    """
    if bool(selection) + (sample is not None) + count > 1:
        raise GridtoolError("give only one of record numbers, --sample and --count")
    choices = [_parse(str(choice)) for choice in selection] or [slice(None)]
    text = open_text(file, format=format, encoding=encoding, progress=progress)
    if count:
        return len(text)
    if sample is not None:
        return _sample(text, sample, seed)
    return chain.from_iterable([_select(text, choice) for choice in choices])


def _parse(choice: str) -> int | slice:
    if re.fullmatch(r"-?\d+", choice):
        return int(choice)
    if bounds := re.fullmatch(r"(-?\d+)?:(-?\d+)?", choice):
        return slice(*(bound and int(bound) for bound in bounds.groups()))
    raise GridtoolError(f"{choice!r} is not a record number, a range such as 10:20, or an option of rows")


def _select(text: Text, choice: int | slice) -> Iterator[str]:
    if isinstance(choice, slice):
        return text.between(choice.start, choice.stop)
    try:
        return iter([text[choice]])
    except IndexError as error:
        raise GridtoolError(str(error)) from None


def _sample(text: Text, size: int, seed: int) -> Iterator[str]:
    if not 0 <= size <= len(text):
        raise GridtoolError(
            f"{text.name}: --sample takes 0 to {len(text)}, the number of records, not {size}"
        )
    numbers = random.Random(seed).sample(range(len(text)), size)
    batches = (numbers[first : first + _SAMPLE_BATCH] for first in range(0, size, _SAMPLE_BATCH))
    return chain.from_iterable(map(text.take, batches))
