"""What a format calls the files of a store. The format says so, and nothing below it knows."""

import posixpath
import re

from msgspec import Struct


class FileNames(Struct, frozen=True):
    suffix: str  # that a store's folder usually has
    pattern: str  # a regular expression for the name of any file in it
    last: tuple[str, ...] = ()  # the keys that make it open, in the order in which a bucket gets them

    def has(self, key: str) -> bool:
        return bool(re.fullmatch(self.pattern, posixpath.basename(key)))
