"""The first rows of a table: the comments above them, and how they divide into fields."""

import re
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from gridtool.errors import GridtoolError
from gridtool.sizes import KiB, MiB
from gridtool.text.dialect import Dialect, Options, chosen_delimiter, chosen_mark
from gridtool.text.fields import ALIGNED, split_fields, split_rows
from gridtool.text.file import TextFile
from gridtool.text.inference.cells import SAMPLE_ROWS, Rows
from gridtool.text.inference.delimiter import (
    find_delimiter,
    has_backslash_escapes,
    has_spaces_in_cells,
    is_aligned,
    lacks_delimiter,
)
from gridtool.text.inference.titles import MARKS, count_comments, is_remark, marked_lines

_HEAD_BYTES = 256 * KiB
_ENOUGH_HEAD_BYTES = 16 * MiB
_FEWEST_ROWS = 8


@dataclass(frozen=True)
class Head:
    text: str  # in `codec`, from the dialect's start
    codec: str
    encoding: str
    is_whole: bool  # whether the file ends with `text`
    delimiter: str = ","
    quoted: bool = True
    escape: str | None = None
    comment: str | None = None
    comment_rows: int = 0
    lines: tuple[str, ...] = ()  # the rows below the comments; one that is a comment too is empty
    starts: tuple[int, ...] = ()  # where each starts in `text`, and where the last one ends

    def split(self, line: str) -> list[str]:
        return split_fields(self.decoded(line), self.delimiter, self.quoted, self.escape)

    def decoded(self, text: str) -> str:
        return text.encode(self.codec, "surrogatepass").decode(self.encoding, "replace")

    def is_filled(self, line: str) -> bool:
        return bool(line.strip(self.delimiter + " \t"))

    def nbytes(self, characters: int) -> int:
        return len(self.text[:characters].encode(self.codec, "surrogatepass"))


def read_head(file: TextFile, dialect: Dialect, options: Options) -> Head:
    # Latin-1 keeps every byte in its place, and the structure is all ASCII.
    codec = dialect.encoding if dialect.unit.itemsize > 1 else "latin-1"
    skip, size = options.get("skip_rows", 0), _HEAD_BYTES
    while True:
        data = file.read(dialect.start, dialect.start + size)
        text = data[: len(data) - len(data) % dialect.unit.itemsize].decode(codec, "surrogatepass")
        head = Head(text, codec, dialect.encoding, dialect.start + size >= file.size)
        head, has_only_marked_lines = _divided(file, head, options)
        filled = sum(map(head.is_filled, head.lines[skip:]))
        has_enough = filled >= _FEWEST_ROWS or len(head.lines) >= skip + SAMPLE_ROWS
        if head.is_whole or (has_enough and not has_only_marked_lines):
            return head
        if size >= _ENOUGH_HEAD_BYTES and len(head.lines) >= skip and (head.lines or not head.comment):
            return head
        size *= 4


def _divided(file: TextFile, head: Head, options: Options) -> tuple[Head, bool]:
    """`head` with its rows, and whether all of them begin with a comment's mark."""
    text, skip, chosen = head.text, options.get("skip_rows", 0), chosen_mark(options, "comment")
    is_inferred = not options.keys() & {"comment", "skip_rows"}
    marks = MARKS.replace(options.get("delimiter") or " ", "") if is_inferred else chosen or ""
    marked = [] if skip else marked_lines(text, marks)
    has_only_marked_lines = bool(marked) and not text[sum(map(len, marked)) :].strip()
    if has_only_marked_lines and is_inferred:  # such as a table of colours
        marked = list(takewhile(lambda line: not line.strip() or is_remark(line), marked))
    body = text[sum(map(len, marked)) :]
    sample = "".join(body.splitlines(keepends=True)[skip:]) if skip else body
    if chosen:
        sample = re.sub(rf"(?m)^{re.escape(chosen)}.*\n", "", sample)
    delimiter = chosen_delimiter(options) or _delimiter(file, head.decoded(sample))
    quoted, escape = options.get("quotes", True), chosen_mark(options, "escape")
    if quoted and "escape" not in options and delimiter != "\\" and has_backslash_escapes(sample, delimiter):
        escape = "\\"
    head = replace(head, delimiter=delimiter, quoted=quoted, escape=escape)
    if marked and is_inferred and (rows := _first_rows(head, body)):
        del marked[count_comments(marked, head.split, rows) :]
    start = sum(map(len, marked))
    found = list(islice(split_rows(text[start:], delimiter, quoted, escape, chosen), skip + SAMPLE_ROWS + 1))
    if not head.is_whole:
        del found[-1:]  # it may be cut short
    elif len(found) <= skip + SAMPLE_ROWS:  # the footer has no say
        del found[max(skip + 1, len(found) - options.get("skip_footer", 0)) :]
    return replace(
        head,
        comment=next((mark for line in marked for mark in line if mark in marks), None),
        comment_rows=len(marked),
        lines=tuple("" if chosen and row.startswith(chosen) else row for row, _ in found),
        starts=(start, *(start + end for _, end in found)),
    ), has_only_marked_lines


def _first_rows(head: Head, text: str) -> Rows:
    found = islice(split_rows(text, head.delimiter, head.quoted, head.escape), SAMPLE_ROWS)
    return [head.split(line) for line, _ in found if head.is_filled(line)]


def _delimiter(file: TextFile, text: str) -> str:
    if file.suffix == ".tsv":
        return find_delimiter(text, "\t")
    delimiter = find_delimiter(text, ",")
    if not lacks_delimiter(text, delimiter):
        return delimiter
    if has_spaces_in_cells(text):
        raise GridtoolError(
            f"{file.path}: its columns are aligned with spaces, but some cells hold spaces too; "
            "put those in quotes, or pass --delimiter , to read each line as one cell"
        )
    return ALIGNED if is_aligned(text) else delimiter
