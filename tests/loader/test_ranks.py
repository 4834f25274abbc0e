"""A process that a launcher started as one of several must say which samples are its own."""

import pytest

from gridtool import GridtoolError, Loader

BATCH_SCRIPT = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
SRUN = BATCH_SCRIPT | {"SLURM_STEP_NUM_TASKS": "4"}


@pytest.mark.parametrize(
    "told", [{"WORLD_SIZE": "4"}, {"OMPI_COMM_WORLD_SIZE": "4"}, {"PMI_SIZE": "4"}, SRUN]
)
def test_one_of_several_ranks_needs_its_share(monkeypatch, told):
    for name, value in told.items():
        monkeypatch.setenv(name, value)
    for options in ({}, {"rank": 0}, {"world_size": 4}):
        with pytest.raises(GridtoolError, match=r"one of 4 ranks.*pass rank=.*or world_size=1"):
            Loader(range(8), **options)
    assert (len(Loader(range(8), rank=1, world_size=4)), len(Loader(range(8), world_size=1))) == (2, 8)


@pytest.mark.parametrize("told", [BATCH_SCRIPT, SRUN | {"WORLD_SIZE": "1"}, {"WORLD_SIZE": ""}])
def test_a_single_process_is_not_stopped(monkeypatch, told):
    for name, value in told.items():
        monkeypatch.setenv(name, value)
    assert len(Loader(range(8))) == 8
