import mmap
import sys

import pytest

from gridtool.benchmark.pagecache import evict, resident_pages
from gridtool.benchmark.record import filesystem_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can evict one file")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "data").write_bytes(b"x" * 10 * mmap.PAGESIZE)
    return tmp_path / "data"


def test_eviction_empties_the_page_cache(file):
    if filesystem_of(file) not in {"ext4", "xfs", "btrfs"}:
        pytest.skip("this file system may not evict")
    assert resident_pages(file) == 10
    assert evict(file.parent)
    assert resident_pages(file) == 0


def test_pages_that_stay_are_not_called_cold(file):
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as pinned:
        assert pinned[0] == ord("x")
        assert not evict(file.parent)
