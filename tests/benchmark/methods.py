"""Faulty methods. They run in bench's own processes, which import them from here."""

import os
from contextlib import contextmanager

from gridtool.benchmark.methods import METHODS


@contextmanager
def one_wrong_value(path, workers):
    def read(reads, buffers):
        honest(reads, buffers)
        buffers[0]["t2m"].flat[-1] += 0.001

    with METHODS["netcdf"].open(path, workers) as honest:
        yield read


@contextmanager
def idle_when_warm(path, workers):
    with METHODS["netcdf"].open(path, workers) as honest:
        turns = iter([honest, lambda reads, buffers: None])
        yield lambda reads, buffers: next(turns)(reads, buffers)


def crashing(path, workers):
    os._exit(1)
