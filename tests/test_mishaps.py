import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tests.writers import WRITERS, faults_among


def test_every_writer_survives_kills_a_full_disk_and_a_rival(tmp_path):
    """A seeded sample. MISHAPS=all, or the names of some writers, tries each of their file operations."""
    asked = os.environ.get("MISHAPS")
    names = list(WRITERS) if asked in (None, "all") else asked.split(",")
    # This process has used libraries whose threads a fork would lose.
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        assert fresh.submit(faults_among, names, tmp_path, not asked).result() == {}
