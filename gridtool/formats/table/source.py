"""Parse tables once, in blocks, into a dataset."""

import signal
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from gridtool.errors import GridtoolError
from gridtool.formats.table.blocks import Block, Hint
from gridtool.formats.table.columns import Column
from gridtool.formats.table.inference import TypedBlock, TypeInferrer, logged_decimals
from gridtool.formats.table.labels import by_column, check_known
from gridtool.formats.table.names import label_names, variable_names
from gridtool.formats.table.options import ROW, Choice, Reading, Room
from gridtool.formats.table.spool import Spool
from gridtool.formats.table.twins import find_twins
from gridtool.io.places import SourceFile
from gridtool.io.source import Location
from gridtool.model.arrays import TEXT, InMemory
from gridtool.model.dataset import Dataset, Variable, listing
from gridtool.runtime.machine import available_bytes, resident_bytes, usable_cores
from gridtool.runtime.threads import thread_map
from gridtool.sizes import GiB, KiB, MiB
from gridtool.text.table import TableFile, open_shards

# The first block is read as text, which is slow, to learn how to read the others.
_FIRST_BLOCK_BYTES, _BLOCK_BYTES = 64 * KiB, 8 * MiB
_MOST_ROWS = 1 << 17
_GROUP_BYTES = 512 * KiB
# Hints change only between waves of blocks, so what is read does not depend on the workers.
_WAVE_BLOCKS = 48
# What a block takes while it is split as text, the costliest way, and what writing needs afterwards.
_WORKER_BYTES, _WRITING_BYTES = 56 * MiB, 72 * MiB
# What describes a column, and each block of one, to the end.
_COLUMN_BYTES, _PIECE_BYTES = 8 * KiB, 400
_CAPPED_SPOOL_BYTES = 4 * MiB

# Importing polars makes waits resume after Ctrl-C, so one for a stalled thread would go on.
signal.siginterrupt(signal.SIGINT, True)


def open_tables(
    paths: Sequence[Location],
    reading: Reading,
    choose: Callable[[list[str]], Choice],
    room: Room,
    workers: int | None,
) -> Dataset:
    """The files end to end, typed as one table. `choose` is given the names of its variables."""
    name = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and the other files"
    files = tuple(map(SourceFile, paths))
    tables = open_shards(paths, room.index_dir, 1 if room.cap_bytes else workers, **reading.dialect)
    names = variable_names(_header(tables[0]))
    if not names:
        raise GridtoolError(f"{paths[0]} is empty")
    blocks = [block for table in tables for block in _blocks(table, _same_names(table, tables[0], names))]
    blocks[1:] = _grouped(blocks[1:])
    choice = choose(names)
    shared = {name: it for name, it in by_column(reading.labels, names).items() if name not in choice.text}
    # Medians and missing numbers are found in full precision.
    text, stacked = {*choice.text, *shared}, set(choice.single)
    single = () if reading.fill_missing or reading.missing else stacked
    columns = {
        it: Column(it, it in text, it in single, it in stacked, bool(reading.decimal)) for it in choice.wanted
    }
    described_bytes = len(columns) * (_COLUMN_BYTES + len(blocks) * _PIECE_BYTES)
    workers, memory_bytes = share_memory(name, room.cap_bytes, workers or usable_cores(), described_bytes)
    inferrer = TypeInferrer(reading, Spool(room.folder, memory_bytes))

    _parse(blocks, columns, inferrer, workers)
    _find_logged(blocks, [it for it in columns.values() if it.may_be_logged], inferrer, workers)
    unit_doubts = [table.doubts.units for table in tables if table.doubts.units]
    try:
        _check(columns, choice)
    except GridtoolError as error:
        if unit_doubts:
            error.add_note(unit_doubts[0])
        raise
    for table in tables:
        if table.doubts.total:
            raise GridtoolError(table.doubts.total)
        if (dash := table.doubts.dash) and dash not in inferrer.tokens and not text >= columns.keys():
            raise GridtoolError(
                f"{table.path}, line {table.line_number(0)}: the row below the header holds only {dash!r}, "
                f"as a row of units may; pass --units, or --missing={dash} to keep it as missing values"
            )
    find_twins(blocks, list(columns.values()), workers)
    _reread_as_text(blocks, [it for it in columns.values() if it.is_text], inferrer, workers)
    for file in files:
        file.check()

    titles = dict(zip(names, _header(tables[0]), strict=True))
    variables = _variables(columns, titles, _units(tables), inferrer.tokens, reading, shared)
    dims = {ROW: sum(block.rows for block in blocks)}
    dims |= {it.dims[0]: it.shape[0] for it in variables.values()}
    renamed = [f"{titles[it]!r} is {it}" for it in columns if titles[it].strip() not in (it, "")]
    notes = [
        *(note for table in tables for note in table.notes),
        *unit_doubts,
        *([f"among the columns, {listing(renamed, 6)}"] if renamed else []),
        *filter(None, (column.note for column in columns.values())),
        *missing_notes([columns[it] for it in choice.stacked if it in columns], variables, reading),
    ]
    return Dataset(name, dims, variables, {"": {}}, notes=tuple(notes), files=files)


def _header(table: TableFile) -> list[str]:
    return list(table.names or [""] * table.columns)


def _units(tables: list[TableFile]) -> dict[str, str]:
    units: dict[str, str] = {}
    for table in (it for it in tables if it.units):
        for name, unit in zip(variable_names(_header(table)), table.units, strict=False):
            if unit and units.setdefault(name, unit) != unit:
                raise GridtoolError(
                    f"{table.path} cannot be joined to the files before it: "
                    f"its column {name} is in {unit}, and theirs in {units[name]}"
                )
    return units


def _same_names(table: TableFile, first: TableFile, names: list[str]) -> list[str]:
    own = names if table is first else variable_names(_header(table))
    if odd := sorted(set(own) ^ set(names)):
        raise GridtoolError(
            f"{first.path} and {table.path} cannot be joined: only one of them has column {listing(odd, 5)}"
        )
    return own


def _blocks(table: TableFile, names: list[str]) -> Iterator[Block]:
    start, nbytes = 0, _FIRST_BLOCK_BYTES
    while start < len(table):
        # Short cells are bounded by their count, since each takes 16 bytes as text.
        rows = max(1, min(_MOST_ROWS, nbytes // 8 // len(names), len(table) - start))
        while rows > 1 and (size := table.nbytes(start, start + rows)) > nbytes:
            rows = max(1, min(rows - 1, rows * nbytes // size))
        yield Block(table, names, start, start + rows)
        start, nbytes = start + rows, _BLOCK_BYTES


def _grouped(blocks: list[Block]) -> list[Block]:
    """A call to polars costs as much as parsing many kilobytes, so small files share one."""
    groups: list[list[Block]] = []
    room = 0
    for block in blocks:
        cells = block.rows * len(block.names)
        room -= (nbytes := max(block.table.nbytes(block.start, block.stop), 4 * cells))
        if room < 0 or block.rules != groups[-1][0].rules:
            groups.append([])
            room = _GROUP_BYTES - nbytes
        groups[-1].append(block)
    return [Block(it.table, it.names, it.start, it.stop, tuple(more)) for it, *more in groups]


def share_memory(name: str, cap_bytes: int | None, workers: int, described_bytes: int) -> tuple[int, int]:
    """How many threads may parse, and how much of what they parse may stay in memory."""
    held = resident_bytes() + _WRITING_BYTES + described_bytes
    if cap_bytes is None:
        spare = min(available_bytes() // 4, GiB)
    elif (spare := cap_bytes - held) < _WORKER_BYTES:
        megabytes = (held + _WORKER_BYTES) // 10_000_000 * 10 + 20
        raise GridtoolError(f"--max-memory is too small: parsing {name} needs {megabytes}MB or more")
    workers = max(1, min(workers, spare // _WORKER_BYTES))
    # Writing needs the room that a cap leaves, and how much is known only once the types are.
    return workers, max(0, spare - workers * _WORKER_BYTES) if cap_bytes is None else _CAPPED_SPOOL_BYTES


def _parse(blocks: list[Block], columns: dict[str, Column], inferrer: TypeInferrer, workers: int) -> None:
    def pieces_of(hints: dict[str, Hint], block: Block) -> dict[str, TypedBlock]:
        frame = block.split(hints)
        pieces, doubtful, floats = {}, [], {False: list[pl.Series](), True: list[pl.Series]()}
        for cells in frame.get_columns():
            if not (column := columns.get(cells.name)):
                continue
            if (dtype := cells.dtype).is_float():
                floats[dtype == pl.Float32].append(cells)
            elif dtype == pl.Int64:
                pieces[column.name] = inferrer.integers(cells)
            elif column.is_forced_text:
                pieces[column.name] = inferrer.text(cells)
            else:
                pieces[column.name] = inferrer.any(cells, block.table.delimiter)
        for is_single, group in floats.items():
            typed = inferrer.floats(pl.DataFrame(group)) if group else []
            for cells, piece in zip(group, typed, strict=True):
                pieces[cells.name] = piece
                # Only the text tells an infinity from an overflow, and a long id from a large measurement.
                if piece.counts["large" if is_single else "inexact"]:
                    doubtful.append(cells.name)
        if doubtful:
            frame = block.split({})
            pieces |= {name: inferrer.any(frame[name], block.table.delimiter) for name in doubtful}
        return pieces

    done, length = 0, 1
    while wave := blocks[done : done + length]:
        hints = {name: hint for name, column in columns.items() if (hint := column.hint)}
        with closing(thread_map(partial(pieces_of, hints), wave, workers)) as parsed:
            for block, pieces in zip(wave, parsed, strict=True):
                for name, piece in pieces.items():
                    columns[name].add(block, piece)
        done, length = done + length, _WAVE_BLOCKS


def _find_logged(blocks: list[Block], columns: list[Column], inferrer: TypeInferrer, workers: int) -> None:
    """Cells such as 05.3 are measurements if all have the same decimals, so that no two can collide."""

    def decimals_in(block: Block) -> list[set[int]]:
        frame = block.split({})
        return [logged_decimals(frame[column.name], inferrer.tokens) for column in columns]

    found = list(thread_map(decimals_in, blocks if columns else [], workers))
    for number, column in enumerate(columns):
        decimals = set[int]().union(*(it[number] for it in found))
        column.is_logged = len(decimals) == 1 and -1 not in decimals


def _check(columns: dict[str, Column], choice: Choice) -> None:
    in_table = sum((it.counts for it in columns.values() if not it.is_text), Counter[str]())
    for column in columns.values():
        try:
            column.check(in_table)
        except GridtoolError as error:
            if not choice.stacked or column.name in choice.stacked:
                raise
            column.is_forced_text, column.doubt = True, str(error)
        if column.name in choice.named and column.is_text and column.counts["fraction"] and column.note:
            path = next(iter(column.first.values())).block.table.path
            raise GridtoolError(f"--stack: in {path}, {column.note}")


def missing_notes(stacked: list[Column], variables: dict[str, Variable], reading: Reading) -> list[str]:
    def has_nan(column: Column) -> bool:
        attrs = variables[column.name].attrs
        return "_FillValue" in attrs and (column.is_text or column.has_gaps)

    if not (names := list(dict.fromkeys(it.name for it in stacked if has_nan(it)))):
        return []
    remedy = "--fill-missing finds no value there" if reading.fill_missing else "--fill-missing fills them"
    return [f"the stack has missing cells, as NaN, in {listing(names, 6)}; {remedy}"]


def _reread_as_text(blocks: list[Block], columns: list[Column], inferrer: TypeInferrer, workers: int) -> None:
    """Only the blocks in which a text column looked like something else are parsed again."""

    def reread(number: int) -> None:
        if mistaken := [it for it in columns if it.pieces[number].kind != "text"]:
            frame = blocks[number].split({})
            for column in mistaken:
                column.pieces[number] = inferrer.text(frame[column.name])

    list(thread_map(reread, range(len(blocks)), workers))


def _variables(
    columns: dict[str, Column],
    titles: dict[str, str],
    units: dict[str, str],
    tokens: list[str],
    reading: Reading,
    shared: dict[str, list[str]],
) -> dict[str, Variable]:
    variables, label_name, fill = {}, label_names(titles, titles), reading.fill_missing
    for name, column in columns.items():
        variable, labels = (
            column.text(tokens, fill, shared.get(name)) if column.is_text else (column.numbers(fill), [])
        )
        if reading.labels is not None:
            check_known(name, labels, shared.get(name, []))
        attrs = {"long_name": titles[name]} if titles[name].strip() not in (name, "") else {}
        attrs |= {"units": units[name]} if name in units else {}
        attrs |= {"labels": label_name[name]} if labels else {}
        variables[name] = replace(variable, attrs=attrs | variable.attrs)
        if labels:
            variables[label_name[name]] = Variable((label_name[name],), InMemory(np.array(labels, TEXT)), {})
    return variables
