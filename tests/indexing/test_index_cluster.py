import logging

import distributed
import pytest

import gridtool
from tests.support import write_weather


def tasks_run(dask_worker):
    return sum(it[1:3] == ("executing", "memory") for it in dask_worker.state.log)


def test_headers_are_read_on_a_cluster(tmp_path):
    paths = [write_weather(tmp_path / f"{n}.nc", 2, 2 * n, seed=n) for n in range(3)]
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    quiet = {"local_directory": tmp_path, "silence_logs": logging.ERROR, "memory_limit": 0}
    with (
        distributed.LocalCluster(1, processes=False, **loopback, **quiet) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        gridtool.index(paths, out=(out := tmp_path / "all.gidx"), scheduler=cluster.scheduler_address)
        assert any(client.run(tasks_run).values())
        assert (gridtool.open_grid(out)["t2m"][:] == gridtool.open_grid(paths)["t2m"][:]).all()
        paths[2].write_bytes(paths[2].read_bytes()[:900])
        with pytest.raises(gridtool.GridtoolError, match=r"2\.nc"):
            gridtool.index(paths, out=tmp_path / "new.gidx", scheduler=cluster.scheduler_address)
