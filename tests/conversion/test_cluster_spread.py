import logging

import distributed
import numpy as np

import gridtool
from tests.support import HOURS, write_netcdf


def tasks_run(dask_worker):
    return sum(
        "_write_batch" in str(it[0]) and it[1:3] == ("executing", "memory") for it in dask_worker.state.log
    )


def test_tasks_are_spread_over_workers_of_many_threads(tmp_path):
    variables = {f"v{n}": ("time y x", np.full((4, 8, 8), n, "f4")) for n in range(15)}
    source = write_netcdf(tmp_path / "in.nc", {"time": ("time", range(4), HOURS), **variables})
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    quiet = {"local_directory": tmp_path, "silence_logs": logging.ERROR, "memory_limit": 0}
    with (
        distributed.LocalCluster(4, processes=False, threads_per_worker=16, **loopback, **quiet) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        gridtool.convert(source, tmp_path / "a.zarr", scheduler=cluster.scheduler_address)
        counts = list(client.run(tasks_run).values())
    assert sum(counts) == 16 and min(counts) >= 2
    assert gridtool.verify(tmp_path / "a.zarr", against=source).ok
