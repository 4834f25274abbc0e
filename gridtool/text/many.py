"""Doing one job to many files, on all cores and with one measure of progress."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from gridtool.io.files import OpenFile
from gridtool.io.signatures import PARQUET_START
from gridtool.io.source import Location
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.processes import process_map
from gridtool.runtime.threads import Progress, thread_map
from gridtool.sizes import KiB, MiB

T = TypeVar("T")
R = TypeVar("R")

# A job takes its file, how many threads it may use, and where to report the bytes that it has done.
Job = Callable[[T, int | None, Progress | None], R]

_STREAMS = 8
_FILE_BYTES = 256 * KiB  # as many as can be scanned in the time that opening a file and its index takes
_TASK_BYTES = 8 * MiB  # enough that handing it to a process is a small part of the work
_LARGE_BYTES = 256 * MiB  # such a file keeps the cores busy by itself, and needs progress within it


def map_locations(
    job: Job[Location, R], paths: Sequence[Location], workers: int | None, progress: Progress | None
) -> Iterator[R]:
    """In order. Remote files go to threads, since their clients do not survive a fork."""
    sizes = [it.stat().st_size for it in paths if isinstance(it, Path)]
    if len(sizes) == len(paths):
        yield from map_files(job, paths, sizes, workers, progress)
    elif len(paths) == 1:
        yield job(paths[0], workers, progress)
    else:
        for done, result in enumerate(thread_map(lambda it: job(it, 1, None), paths, workers or _STREAMS), 1):
            if progress:
                progress(done, len(paths))
            yield result


def map_files(
    job: Job[T, R], files: Sequence[T], sizes: Sequence[int], workers: int | None, progress: Progress | None
) -> Iterator[R]:
    """In order. Small files go to other processes, since their time is spent in the interpreter."""
    before, done_of_file, total = 0, 0, sum(sizes)

    def advance(done: int, _: int = 0) -> None:
        nonlocal done_of_file
        done_of_file = done
        if progress:
            progress(min(before + done, total), total)

    for is_large, run in groupby(zip(files, sizes, strict=True), lambda it: it[1] >= _LARGE_BYTES):
        tasks = _tasks(list(run))
        if is_large or len(tasks) < 2 or (workers or usable_cores()) < 2 or _needs_own_polars(tasks):
            for file, size in (it for task in tasks for it in task):
                yield job(file, workers, advance)
                if done_of_file < size:
                    advance(size)
                before, done_of_file = before + size, 0
            continue
        for results, task in zip(process_map(partial(_run, job), tasks, workers), tasks, strict=True):
            before += sum(size for _, size in task)
            advance(0)
            yield from results


def _needs_own_polars(tasks: list[list[tuple[T, int]]]) -> bool:
    """Once it is imported, polars would hang in a fork."""
    files = (OpenFile(str(file), str(file), ahead=False) for task in tasks for file, _ in task)
    return "polars" in sys.modules and any(os.pread(it.fd, 8, 0).startswith(PARQUET_START) for it in files)


def _tasks(files: list[tuple[T, int]]) -> list[list[tuple[T, int]]]:
    tasks: list[list[tuple[T, int]]] = []
    load = _TASK_BYTES
    for file, size in files:
        if load >= _TASK_BYTES:
            tasks.append([])
            load = 0
        tasks[-1].append((file, size))
        load += size + _FILE_BYTES
    return tasks


def _run(job: Job[T, R], task: list[tuple[T, int]]) -> list[R]:
    return [job(file, 1, None) for file, _ in task]
