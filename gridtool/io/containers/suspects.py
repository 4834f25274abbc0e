"""Which members of a zip may be an absent one under a damaged name, if checking all costs too much."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest

from gridtool.io.containers.listing import Entry

_NUMBER = re.compile(rb"\d+")


class Suspects:
    """A damaged name either stands out, or is like the others and one letter away from the true one."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        shapes = [_NUMBER.sub(b"0", it.zip_name) for it in entries.values()]
        counts = Counter(shapes)
        self._odd = {key for key, shape in zip(entries, shapes, strict=True) if counts[shape] == 1}
        self._entries = entries
        self._letters = [set(it) - {None} for it in zip_longest(*entries)]  # by place in a key

    def of(self, key: str) -> set[str]:
        places = enumerate(self._letters[: len(key)])
        close = [f"{key[:at]}{it}{key[at + 1 :]}" for at, letters in places for it in letters]
        return self._odd | (self._entries.keys() & close)
