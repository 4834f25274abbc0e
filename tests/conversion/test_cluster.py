import os
import signal
import socket

import distributed
import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from tests.conversion.test_icechunk_target import local  # noqa: F401
from tests.servers import dask_cluster
from tests.support import HOURS, files_in, write_netcdf, write_weather


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask"), workers=2) as started:
        yield started


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.zarr", {"access": "series"}), ("a.raw", {"stack": "t2m,msl"}), ("a.nc", {"sel": "lat=0.."})],
)
def test_the_bytes_equal_a_local_runs(cluster, tmp_path, monkeypatch, name, options):
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        write_weather(f"in{number}.nc", steps=3, start=3 * number, lats=90, lons=90, seed=number)
    gridtool.convert("in*.nc", f"local-{name}", **options)
    gridtool.convert("in*.nc", name, scheduler=cluster[0], **options)
    assert files_in(tmp_path / name) == files_in(tmp_path / f"local-{name}")


def test_workers_write_into_one_commit(cluster, local):  # noqa: F811
    for name in ("a.nc", "b.nc"):
        gridtool.convert(name, local.dest, append=True, scheduler=cluster[0])
    local.assert_holds("a.nc", "b.nc")
    gridtool.convert("b.nc", local.dest, overwrite=True, scheduler=cluster[0])
    local.assert_holds("b.nc")
    assert len(local.commits()) == 3 and gridtool.verify(local.dest).ok


def test_the_cap_applies_to_each_worker(cluster, tmp_path):
    with pytest.raises(GridtoolError, match="needs --max-memory"):
        gridtool.convert(
            write_weather(tmp_path / "in.nc"), tmp_path / "a.zarr", scheduler=cluster[0], max_memory="50MB"
        )


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="needs a path that only this process sees")
def test_a_path_that_workers_cannot_see(cluster, tmp_path):
    with write_weather(tmp_path / "in.nc").open("rb") as file:
        os.dup2(file.fileno(), 200)
    with open(200), pytest.raises(GridtoolError, match="cannot see /proc/self/fd/200"):
        gridtool.convert("/proc/self/fd/200", tmp_path / "a.zarr", scheduler=cluster[0])


def test_an_unreachable_scheduler(tmp_path, monkeypatch):
    monkeypatch.setattr("gridtool.conversion.cluster._CONNECT_S", 0.3)
    with socket.socket() as closed, pytest.raises(GridtoolError, match="no Dask scheduler answers"):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        gridtool.convert(write_weather(tmp_path / "in.nc"), tmp_path / "a.zarr", scheduler=address)


def test_killing_a_worker_midway_changes_nothing(tmp_path):
    values = np.random.default_rng(0).random((8, 300, 300), "f4")
    variables = {f"v{n}": ("time y x", values + n) for n in range(12)}
    source = write_netcdf(tmp_path / "in.nc", {"time": ("time", range(8), HOURS), **variables})
    gridtool.convert(source, tmp_path / "local.zarr", codec="zstd")
    with dask_cluster(tmp_path, workers=2) as (address, workers):

        def progress(done, total):
            if done > total / 5:
                workers[0].kill()

        gridtool.convert(source, tmp_path / "a.zarr", codec="zstd", scheduler=address, progress=progress)
        assert workers[0].wait(10) == -9
    assert files_in(tmp_path / "a.zarr") == files_in(tmp_path / "local.zarr")


def test_a_lost_scheduler_is_one_line_and_the_run_resumes(tmp_path, cli):
    class DiesMidway(distributed.SchedulerPlugin):
        submitted = 0

        # Four tasks are in flight, so the client has recorded the results of several by then.
        def update_graph(self, *args, **kwargs):
            self.submitted += 1
            if self.submitted == 9:
                os.kill(os.getpid(), signal.SIGKILL)

    variables = {f"v{n}": ("y x", np.full((300, 300), n, "f4")) for n in range(16)}
    source = write_netcdf(tmp_path / "in.nc", variables)
    with dask_cluster(tmp_path, workers=1) as (address, _):
        with distributed.Client(address, set_as_default=False) as client:
            client.register_plugin(DiesMidway())
        done = cli("convert", source, "a.zarr", "--scheduler", address, status=2)
    assert done.stderr == "error: the connection to the Dask scheduler was lost; run again to resume\n"
    assert "resumed" in gridtool.convert(source, tmp_path / "a.zarr").notes[0]
    assert gridtool.verify(tmp_path / "a.zarr", against=source).ok


def test_references_are_the_same_from_a_cluster(tmp_path, cluster):
    paths = [write_weather(tmp_path / f"{n}.nc", 3, 3 * n, seed=n) for n in range(3)]
    gridtool.index(paths, out=tmp_path / "here.json")
    gridtool.index(paths, out=tmp_path / "there.json", scheduler=cluster[0])
    assert (tmp_path / "there.json").read_bytes() == (tmp_path / "here.json").read_bytes()
