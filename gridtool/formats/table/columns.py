"""Judge a whole column by what its pieces saw, and make its variable."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct

from gridtool.errors import GridtoolError
from gridtool.formats.table.arrays import Codes, Numbers, Strings, middle_values, places_in, texts_in
from gridtool.formats.table.blocks import Block, Hint
from gridtool.formats.table.inference import EXACT_IN_FLOAT32, EXACT_IN_FLOAT64, TIME_UNITS, TypedBlock
from gridtool.formats.table.labels import check_known
from gridtool.formats.table.options import ROW, Fill, Filling
from gridtool.model.arrays import TEXT, DType
from gridtool.model.dataset import Attrs, Variable
from gridtool.text.fields import MISSING

_FLOAT32, _FLOAT64 = np.dtype("f4"), np.dtype("f8")
_MOST_LABELS = 1000
_MOST_TITLE_ROWS = 30
_MONTH = (
    r"(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|(sept?|nov|dec)(ember)?|oct(ober)?)"
)
# Such as $5, 12 %, 1/8/2024 9:30 AM, 2024-01-08 09:30 UTC and 08-JAN-24.
_FIGURE = re.compile(rf"(\W*\d[\d\W]*|(\d\d?\W+)?{_MONTH}\W+\d[\d\W]+)([AP]M)?((?<=:\d\d) [A-Z]{{2,4}})?")


class Cell(Struct, frozen=True):
    block: Block
    row: int
    text: str

    def __str__(self) -> str:
        return repr(self.text if len(self.text) <= 40 else f"{self.text[:40]}...")

    @property
    def place(self) -> str:
        return self.block.place(self.row)


@dataclass
class Column:
    name: str
    is_forced_text: bool
    is_single: bool
    is_stacked: bool
    has_named_mark: bool  # the user's word that cells with a fraction are numbers
    is_logged: bool = False  # padded as a logger pads, to two digits with fixed decimals
    doubt: str | None = None  # what made it text, where that is no reason to stop
    pieces: list[TypedBlock] = field(default_factory=list)
    kinds: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, Cell] = field(default_factory=dict)
    token: str | None = None
    span: tuple[int, int] = (0, 0)  # takes in 0 and all its integers or dates

    def add(self, block: Block | None, piece: TypedBlock) -> None:
        """A piece that was not text has no block."""
        self.pieces.append(piece)
        self.kinds.add(piece.kind)
        self.span = min(self.span[0], piece.span[0]), max(self.span[1], piece.span[1])
        self.token = piece.token or self.token
        self.counts.update(piece.counts)
        for trait, (row, text) in piece.first.items():
            assert block
            first = self.first.get(trait) or self.first.setdefault(trait, Cell(*block.find(row), text))
            if first.text != text and trait == "stray":
                self.counts["other stray"] += 1
        del piece.counts, piece.first  # a large table has millions of pieces

    @property
    def hint(self) -> Hint | None:
        if self.kinds & {"text", "date"} or self.counts["comma"] > 0 == self.counts["clear comma"]:
            return None
        if self.counts["padded"] or self._is_identifier:
            return None
        if self.counts["point"] > 0 == self.counts["clear point"] and self._has_semicolons:
            return None  # a later cell may settle it
        if self.counts["fraction"]:
            return Hint("comma" if "comma" in self.kinds else "point", self.token, self._fits_float32)
        return Hint("integer", self.token) if self.counts["number"] else None

    @property
    def is_text(self) -> bool:
        if "date" in self.kinds:
            # Times with and without a zone cannot be put on one axis.
            return bool(self.kinds - {"date", "empty"}) or 0 < self.counts["zoned"] < self.counts["date"]
        return self.is_forced_text or "text" in self.kinds or self._is_identifier

    @property
    def _fits_float32(self) -> bool:
        """Larger numbers stay in full precision, for the stack to judge whether it would change them."""
        return self.is_single and not self.counts["large"] and max(map(abs, self.span)) <= EXACT_IN_FLOAT32

    @property
    def _as_argument(self) -> str:
        """A comma would part two names, so a wildcard stands in for it."""
        return shlex.quote(self.name.replace(",", "?"))

    @property
    def _has_figures(self) -> bool:
        """Whether its text is quantities or dates, which labels would not suit."""
        cell = self.first.get("stray")
        return bool(self.counts["fraction"] or self.counts["date"] or (cell and _FIGURE.fullmatch(cell.text)))

    @property
    def _is_identifier(self) -> bool:
        """Whether a number would lose something of a cell: leading zeros, digits, or its whole value."""
        if self.counts["fraction"]:
            return bool(self._code)
        low, high = self.span
        return bool(self.counts["padded"] or self.counts["huge"] or (low < 0 and high >= 2**63))

    @property
    def _code(self) -> str | None:
        """Among numbers with fractions, the cell that shows them to be codes, and how."""
        if cell := self.first.get("out of range"):
            return f"{cell} is beyond the range of a float; if it means missing, name it in --missing"
        if self.has_named_mark:
            return None
        remedy = f"if these are measurements, pass --decimal {',' if self.counts['comma'] else '.'}"
        if long := self.first.get("long"):
            return f"a float would round {long}; {remedy}"
        if (cell := self.first.get("padded")) and not self.is_logged:
            return f"{cell} has a leading zero; {remedy}"
        return None

    @property
    def may_be_logged(self) -> bool:
        is_padded = self.counts["padded"] and self.counts["fraction"] and not self.has_named_mark
        return bool(is_padded) and not self.is_forced_text

    @property
    def has_gaps(self) -> bool:
        """Whether any of its numbers or dates is missing."""
        has_absent = (it.values is None or it.absent is not None for it in self.pieces)
        return bool(self.counts["gap"]) or any(has_absent)

    def check(self, in_table: Counter[str]) -> None:
        """Refuse what could be read in two ways. `in_table` counts the traits of all the numeric columns."""
        counts, name = self.counts, self._as_argument
        # Among many different words, a few numbers are words too.
        is_prose = counts["stray"] >= counts["number"] and counts["word"] and counts["other stray"]
        if counts["number"] and counts["stray"] and not is_prose and not self._is_identifier:
            cell = self.first["stray"]
            token = shlex.quote(cell.text) if cell.text.isprintable() and len(cell.text) <= 40 else "TOKEN"
            grouped = " --decimal . or --decimal , if digits are grouped," * _is_grouped(cell.text)
            is_last = cell.block.start + cell.row + 1 == len(cell.block.table)
            footer = " --skip-footer 1 if this row is a total," * is_last
            is_early = cell.block.start + cell.row < _MOST_TITLE_ROWS and not is_last
            titles = " --skip-rows if titles lie above the header," * (is_early and cell.text.isidentifier())
            raise GridtoolError(
                f"{cell.place}: column {self.name} holds numbers, but this cell is {cell}; "
                f"pass{grouped}{titles}{footer} --missing {token} if it means missing, or --text {name}"
            )
        if self.is_text:
            return
        if self.is_stacked and (large := self.first.get("overflow")):
            raise GridtoolError(
                f"{large.place}: {large} in column {self.name} is too large for float32; "
                "pass --stack-dtype float64, or name the number in --missing"
            )
        # Semicolons go with decimal commas, unless some cell clearly has a decimal point.
        favours_commas = self._has_semicolons and not in_table["clear point"]
        is_unclear = {
            "comma": counts["point"] or not (in_table["clear comma"] or favours_commas),
            "point": (in_table["comma"] or favours_commas) and not counts["clear point"],
        }
        if unclear := [self.first[mark] for mark in is_unclear if counts[mark] and is_unclear[mark]]:
            cell = unclear[0]
            other = f", beside {self.first['point']}" if counts["comma"] and counts["point"] else ""
            raise GridtoolError(
                f"{cell.place}: the decimal mark of {cell} in column {self.name} is unclear{other}; "
                f"pass --decimal . or --decimal , or --text {name}"
            )

    @property
    def _has_semicolons(self) -> bool:
        return any(cell.block.table.delimiter == ";" for cell in self.first.values())

    @property
    def note(self) -> str | None:
        """Why a column is not what it may have been meant to be."""
        cell, counts = self.first.get("stray"), self.counts
        if self.doubt:
            return f"{self.name} stays text, outside the stack. {self.doubt}"
        if not self.is_text:
            if counts["fraction"] and self.first.get("long"):
                return f"{self.name} has fractions, so its integers past 2^53 are rounded"
            advice = f"if it is a code, pass --text {self._as_argument}"
            if padded := self.first.get("padded"):
                return f"{padded} in {self.name} is read as a number; {advice}"
            if twin := self.first.get("twin"):
                return (
                    f"{twin} in {self.name} is read as the same number as a cell spelled otherwise; {advice}"
                )
            return None
        if counts["fraction"] and not cell and self._code:
            return f"{self.name} stays text: {self._code}"
        if 2 * counts["quantity"] > counts["stray"]:
            return (
                f"{self.name} is not read as numbers, since cells such as {self.first['quantity']} "
                "have a unit; if they are measurements, remove it"
            )
        if counts["date"]:
            return f"{self.name} stays text: only some of its cells are ISO dates, or have a time zone"
        if cell and _is_grouped(cell.text):
            return f"{self.name} stays text; if {cell} is a number, pass --decimal . or --decimal ,"
        if cell and (counts["number"] or self._has_figures):
            return f"{self.name} stays text: {cell} is neither a plain number nor an ISO date"
        return None

    def numbers(self, fill_missing: Filling) -> Variable:
        attrs: Attrs = {}
        steps, is_date, given = [it.step for it in self.pieces], "date" in self.kinds, None
        if isinstance(fill_missing, Mapping) and self.has_gaps:
            given = self.fill_among(fill_missing)
            if isinstance(given, str) != is_date and self.kinds != {"empty"}:
                raise self._no_fill()
            if is_date := isinstance(given, str):
                given = int(np.datetime64(given, "us").astype("i8"))
                steps.append(next(it for it in TIME_UNITS.values() if not given % it))
        step, (low, high) = 1, self.span
        if is_date:
            step = min(steps)
            unit = next(name for name, length in TIME_UNITS.items() if length == step)
            attrs = {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
        is_whole = not self.counts["fraction"] and bool(self.counts["number"] or is_date)
        dtype: DType = np.dtype("u8" if high >= 2**63 else "i8") if is_whole else _FLOAT64
        fits_float = max(-low, high) // step <= EXACT_IN_FLOAT64
        data = Numbers(self.pieces, dtype, np.nan, step)
        if is_whole and not self.has_gaps:
            return Variable((ROW,), data, attrs)
        fill: float | None = None
        if isinstance(given, int | float):
            fill = given // step if is_date else given
        elif (
            fill_missing is True
            and sum(map(len, data.present())) < data.shape[0]
            and (middle := middle_values(data.present))
        ):
            is_between = middle[0] != middle[1] and fits_float and not is_date
            fill = middle[0] / 2 + middle[1] / 2 if is_between else middle[0]
        if fill is not None:
            data.fill, data.dtype = fill, self._whole_type_with(fill, fits_float) if is_whole else _FLOAT64
            return Variable((ROW,), data, attrs | {"missing_filled_with": data.dtype.type(fill)})
        if is_whole and not fits_float:
            data.fill = self._spare_integer(dtype)
        else:
            data.dtype = _FLOAT32 if self._fits_float32 else _FLOAT64
        attrs["_FillValue"] = data.dtype.type(data.fill)
        return Variable((ROW,), data, attrs, physical=data.dtype.kind == "f")

    def _whole_type_with(self, fill: float, fits_float: bool) -> DType:
        low, high = min(self.span[0], fill), max(self.span[1], fill)
        for dtype in (np.dtype("i8"), np.dtype("u8")) if float(fill).is_integer() else ():
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return dtype
        if fits_float:
            return _FLOAT64
        raise GridtoolError(
            f"column {self.name} has missing cells, and no type holds both its integers and {fill}, "
            "the median in --labels-from; pass --text or --drop for the column"
        )

    def fill_among(self, fills: Mapping[str, Fill]) -> Fill:
        if self.name not in fills:
            raise self._no_fill()
        return fills[self.name]

    def label_to_fill(self, filling: Filling, labels: list[str], commonest: str | None) -> str | None:
        if not isinstance(filling, Mapping):
            return commonest if filling else None
        if (label := self.fill_among(filling)) not in labels:
            raise self._no_fill()
        return str(label)

    def _no_fill(self) -> GridtoolError:
        return GridtoolError(
            f"column {self.name} has missing cells, and --labels-from has no values to fill them from; "
            "give it a store of the first split that has the column, unscaled"
        )

    def _spare_integer(self, dtype: DType) -> int:
        limits, (low, high) = np.iinfo(dtype), self.span
        if limits.min < low or high < limits.max:
            return limits.min if limits.min < low else limits.max
        raise GridtoolError(
            f"column {self.name} has missing cells, and no 64-bit integer to spare for them; "
            f"pass --fill-missing or --text {self._as_argument}"
        )

    def text(
        self, tokens: Collection[str], fill_missing: Filling, shared: list[str] | None = None
    ) -> tuple[Variable, list[str]]:
        """Codes and their labels, or else the cells as they were written. `shared` are another split's."""
        has_words = self.counts["word"] and not self._has_figures and not self.is_forced_text
        tally = self._tally(is_bounded=not shared) if has_words or shared else Counter()
        uses: Counter[str] = Counter()
        for text, count in tally.items():
            uses[text.strip()] += count
        missing = {*MISSING, *tokens}
        if (
            all(re.fullmatch("[A-Z]{2}", label) for label in (set(shared or uses) - missing))
            and "NA" not in tokens
        ):
            missing.remove("NA")  # Namibia, or North America
        missing -= set(shared or ()) - set(tokens)
        labels = sorted(uses.keys() - missing)
        commonest = max(labels, key=uses.__getitem__, default=None)
        if shared:
            check_known(self.name, labels, shared)
            labels = shared
        elif commonest is None or uses[commonest] == 1 or len(labels) > _MOST_LABELS:
            return Variable((ROW,), Strings(self.pieces, TEXT), {}), []
        codes = {label: code for code, label in enumerate(labels)}
        fill, attrs = -1, Attrs()
        if uses.keys() & missing:
            attrs = {"_FillValue": np.int16(fill)}
            if (label := self.label_to_fill(fill_missing, labels, commonest)) is not None:
                fill, attrs = codes[label], {"missing_filled_with": label}
        data = Codes(self.pieces, {it: fill if it.strip() in missing else codes[it.strip()] for it in tally})
        return Variable((ROW,), data, attrs), labels

    def _tally(self, is_bounded: bool) -> Counter[str]:
        """How often each text occurs, or nothing if there are far too many for labels."""
        tally: Counter[str] = Counter()
        for piece in self.pieces:
            assert piece.texts
            is_many = max(piece.texts.count, len(tally)) > 2 * _MOST_LABELS
            if is_bounded and (is_many or piece.texts.longest > 256):
                return Counter()
            tally.update(dict(zip(texts_in(piece), np.bincount(places_in(piece)).tolist(), strict=True)))
        return tally


def _is_grouped(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d+,\d+|\d{1,3}([.,'\u2019\s]\d{3})+([.,]\d+)?)", text))
