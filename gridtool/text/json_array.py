"""A file that is one JSON array, as a line for each element. Only the white space between tokens is lost."""

import codecs
import json
from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.signatures import HEAD_BYTES
from gridtool.sizes import KiB
from gridtool.text.bits import Bits, pack, positions, running_xor, shifted

_WINDOW_BYTES, _BLOCK_BYTES = 64 * KiB, 512 * KiB
_LONGEST_TOKEN = 12  # where the window cuts a number, a word or an escape, the error lies this near its end
_QUOTE, _BACKSLASH, _COMMA, _FEED, _SPACE = b'"\\,\n '
_STEPS = np.array([(it in b"[{") - (it in b"]}") for it in range(256)], np.int8)
_IS_PUNCTUATION = np.array([it in b",:[]{}" for it in range(256)])


def may_be_array(head: bytes) -> bool:
    return head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"[")


def is_array(blocks: Iterator[bytes], suffix: str, longest_line: int) -> bool:
    """Whether it is one array, and not lines that begin with a bracket. In JSONL, one line is a record.

    A first line of more than `longest_line` bytes is taken to be the only one.
    In a `.json` file a broken array is still one, so that it is refused.
    """
    is_json, is_jsonl = suffix == ".json", suffix in (".jsonl", ".ndjson")
    blocks = _without_mark(blocks)[1]
    if not (text := take(blocks, HEAD_BYTES).lstrip()).startswith(b"["):
        return False
    text += take(blocks, 2 * _WINDOW_BYTES)
    head, has_more = text[:_WINDOW_BYTES].decode(errors="replace").strip(), bool(text[_WINDOW_BYTES:].strip())
    try:
        json.loads(head, parse_int=str)
    except RecursionError:
        return False
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return is_json and "\n" in head[: error.pos].rstrip()
        is_cut = error.msg.startswith("Unterminated string") or error.pos >= len(head) - _LONGEST_TOKEN
        # Records that only lack their end are a cut array, which must not pass for lines.
        has_records = head[1:].lstrip().startswith("{") and not is_jsonl
        if not (is_json or (is_cut and (has_more or has_records))):
            return False
    else:
        if has_more:
            return False
    if "\n" in head or "\r" in head:
        return True
    last, seen = b"", 0
    for block in chain([text], blocks):
        line, ending, rest = block.partition(b"\n")
        last, seen = line.rstrip()[-1:] or last, seen + len(block)
        if ending and (rest + take(blocks, _WINDOW_BYTES)).strip():
            return last != b"]"
        if seen > longest_line:
            break
    return not is_jsonl


def array_lines(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    mark, blocks = _without_mark(blocks)
    splitter = _Splitter(name)
    yield mark
    for block in blocks:
        for start in range(0, len(block), _BLOCK_BYTES):
            yield splitter.split(np.frombuffer(block, np.uint8)[start : start + _BLOCK_BYTES])
    if splitter.depth:
        raise DamageError(f"{name} is truncated: its JSON array never ends")


def take(blocks: Iterator[bytes], least: int) -> bytes:
    """The next blocks, joined, until there are that many bytes."""
    taken = bytearray()
    while len(taken) < least and (block := next(blocks, None)) is not None:
        taken += block
    return bytes(taken)


def _without_mark(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """UTF-8's byte order mark if it had one or was wider, and the rest, turned to UTF-8 if it was wider."""
    head = take(blocks, 4)
    if not (wide := json.detect_encoding(head)).startswith("utf-8"):
        return codecs.BOM_UTF8, _narrowed(chain([head], blocks), wide)
    rest = head.removeprefix(codecs.BOM_UTF8)
    return head[: len(head) - len(rest)], chain([rest], blocks)


def _narrowed(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """It ends at what does not decode, which leaves an array unfinished."""
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    for block in blocks:
        try:
            yield decoder.decode(block).encode(errors="surrogatepass")
        except UnicodeDecodeError:
            return


class _Splitter:
    """Finds the commas of the outermost array, without parsing what lies between them."""

    def __init__(self, name: str) -> None:
        self.depth, self._name, self._records = 0, name, 0
        self._in_string = self._is_escaped = self._in_gap = self._has_ended = False
        self._last = _COMMA  # the last byte that was no white space
        self._last_step = 0  # that of the last bracket or comma

    def split(self, data: NDArray[np.uint8]) -> bytes:
        inside = running_xor(self._quotes(data), self._in_string)
        self._in_string = bool(inside[-1] >> np.uint64(63))
        folded = data | 0x20  # makes braces of brackets
        marks = positions(pack((folded == ord("{")) | (folded == ord("}")) | (data == _COMMA)) & ~inside)
        steps = _STEPS[data[marks]]
        depths = np.cumsum(steps, dtype=np.int64) + self.depth
        ends = marks[((depths == 1) & (steps == 0)) | (depths == 0)]
        gaps = pack(data <= _SPACE) & ~inside
        keeps = np.unpackbits((~gaps).view(np.uint8), count=data.size, bitorder="little").view(np.bool_)

        closes = marks[depths == 0]
        after = 0 if self._has_ended else closes[0] + 1 if closes.size else data.size
        if keeps[after:].any():
            raise GridtoolError(
                f"{self._name}: more follows its JSON array; to read lines, pass --format lines"
            )
        broken = positions(pack(data < _SPACE) & (inside | ~pack((data == 9) | (data == 10) | (data == 13))))
        steps_before = np.concatenate(([self._last_step], steps))
        for places, fault in (
            (broken, "a control character"),
            (self._unparted(data, gaps), "a missing comma"),
            (marks[(steps > 0) & (steps_before[:-1] < 0) & (depths == 2)], "a missing comma"),
            (closes[data[closes] == ord("}")], "a brace too many"),
        ):
            if places.size:
                record = self._records + ends.searchsorted(places[0])
                raise DamageError(f"{self._name} is damaged: record {record} of its JSON array has {fault}")

        lines = data.copy()
        lines[ends] = _FEED
        if marks.size:
            keeps[marks[0]] = self.depth > 0
            self.depth, self._has_ended = int(depths[-1]), bool(closes.size)
        if closes.size and self._before(data, closes[0]) == ord("["):
            keeps[closes[0]] = False
        text = bytes(lines[keeps].data)
        if b"\n\n" in text or (text.startswith(b"\n") and self._last in b"[,"):
            raise DamageError(f"{self._name} is damaged: its JSON array has a comma too many")
        self._records += ends.size
        self._last, self._last_step = self._before(data, data.size), int(steps_before[-1])
        return text

    def _quotes(self, data: NDArray[np.uint8]) -> Bits:
        """Those that no backslash escapes."""
        quotes = np.append(data == _QUOTE, False)
        slashes = positions(pack(data == _BACKSLASH))
        slashes = np.append(-1, slashes) if self._is_escaped else slashes
        run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-3) > 1, slashes, -1))
        escaped = slashes[(slashes - run_starts) & 1 == 0] + 1
        quotes[escaped] = False
        self._is_escaped = data.size in escaped[-1:]
        return pack(quotes[:-1])

    def _unparted(self, data: NDArray[np.uint8], gaps: Bits) -> NDArray[np.int64]:
        """Where only white space parts two values, so that `1 2` would become `12`."""
        edges = positions(gaps ^ shifted(gaps, self._in_gap))
        edges = np.append(np.zeros(int(self._in_gap), np.int64), edges[edges < data.size])
        starts, stops = edges[: edges.size // 2 * 2 : 2], edges[1::2]
        self._in_gap = bool(edges.size % 2)
        before = np.where(starts > 0, data[starts - 1], self._last)
        return np.compress(~(_IS_PUNCTUATION[before] | _IS_PUNCTUATION[data[stops]]), stops)

    def _before(self, data: NDArray[np.uint8], stop: int) -> int:
        return (data[:stop].tobytes().rstrip() or [self._last])[-1]
