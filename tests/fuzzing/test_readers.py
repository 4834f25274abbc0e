"""Each reader gives the right values for a damaged file, or a short error that names it."""

import os

import pytest

from tests.fuzzing import grids, records  # noqa: F401 (they fill the table)
from tests.fuzzing.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_damage_is_refused_or_harmless(tmp_path, name):
    """A seeded sample. FUZZ=3000 tries that many cases for each reader."""
    target = TARGETS[name](tmp_path)
    for seed in range(int(os.environ.get("FUZZ", 4))):
        print("seed", seed)
        target.try_case(seed)
