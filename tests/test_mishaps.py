import os
import resource
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import pytest

import gridtool
from gridtool.formats.netcdf.sink import NetcdfSink
from tests.servers import S3
from tests.support import write_weather
from tests.writers import BUCKET, WRITERS, faults_among


@pytest.fixture
def bucket(monkeypatch):
    with closing(S3()) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        server.client().create_bucket(Bucket=BUCKET)
        yield


def test_every_writer_survives_kills_a_full_disk_and_a_rival(tmp_path, bucket):
    """A seeded sample. MISHAPS=all, or the names of some writers, tries each of their file operations."""
    asked = os.environ.get("MISHAPS")
    names = list(WRITERS) if asked in (None, "all") else asked.split(",")
    # This process has used libraries whose threads a fork would lose.
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        assert fresh.submit(faults_among, names, tmp_path, not asked).result() == {}


@pytest.mark.parametrize("room", [0, 2000])
def test_a_disk_that_fills_under_netcdf4_is_named_as_the_cause(tmp_path, monkeypatch, room):
    finish, usual = NetcdfSink.finish, resource.getrlimit(resource.RLIMIT_FSIZE)

    def finish_without_room(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
        try:
            finish(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    monkeypatch.setattr(NetcdfSink, "finish", finish_without_room)
    with pytest.raises(OSError, match="File too large"):
        gridtool.convert(write_weather(tmp_path / "a.nc"), tmp_path / "b.nc")
