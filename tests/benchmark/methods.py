"""Faulty methods. They run in bench's own processes, which import them from here."""

import os
import time
from contextlib import contextmanager

from gridtool.benchmark.methods import METHODS


@contextmanager
def one_wrong_value(source, workers):
    def read(reads, delivery):
        honest(reads, delivery)
        delivery.values[0]["t2m"].flat[-1] += 0.001

    with METHODS["netcdf"].open(source, workers) as honest:
        yield read


@contextmanager
def idle_when_warm(source, workers):
    with METHODS["netcdf"].open(source, workers) as honest:
        turns = iter([honest, lambda reads, delivery: None])
        yield lambda reads, delivery: next(turns)(reads, delivery)


def stuck(source, workers):
    time.sleep(100)


def crashing(source, workers):
    os._exit(1)


@contextmanager
def one_line_late(copy, workers):
    def read(lines, delivery):
        records = copy.paths[0].read_text().splitlines()
        delivery.values += [[records[number - 1] for number in numbers] for numbers in lines.requests]

    yield read
