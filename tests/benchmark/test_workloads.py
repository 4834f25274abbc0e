import numpy as np
import pytest

from gridtool.benchmark.workloads import WORKLOADS, Field, Subject

FIELD = Field("t", ("y", "time", "x"), (30, 1000, 40), np.dtype("f4"))


def plan(workload, seed):
    return WORKLOADS[workload].plan(Subject((FIELD,), "time", 1000), 24, np.random.default_rng(seed))


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_seed_decides_the_reads(workload):
    assert plan(workload, 1) == plan(workload, 1) != plan(workload, 2)


@pytest.mark.parametrize(
    ("workload", "shapes"),
    [
        ("window", [(30, 24, 40)]),
        ("series", [(1, 240, 1)] * 4),
        ("region", [(5, 24, 7)]),
        ("random", [(30, 1, 40)] * 6),
        ("rollout", [(30, 2, 40)] * 6),
    ],
)
def test_reads_lie_inside_the_field(workload, shapes):
    for seed in range(50):
        assert [request.shape(FIELD) for request in plan(workload, seed).requests] == shapes
