"""gridtool's datasets in PyTorch's DataLoader and in a Loader, and the manual's training loop."""

import re
from pathlib import Path

import numpy as np
import pytest

import gridtool
from tests.support import field, write_netcdf

torch = pytest.importorskip("torch")


@pytest.fixture
def datasets(tmp_path):
    """Each with the samples that it must give."""
    maps, lines = field(12, 3, 4), [f"line {n}" for n in range(12)]
    write_netcdf(tmp_path / "a.nc", {"t": ("time y x", maps)})
    (tmp_path / "a.txt").write_text("\n".join(lines))
    (tmp_path / "files").mkdir()
    for number, line in enumerate(lines):
        (tmp_path / "files" / f"{number:02}").write_text(line)
    gridtool.pack(tmp_path / "files", tmp_path / "a.pack")
    pairs = [
        (gridtool.open_text(tmp_path / "a.txt"), lines),
        (gridtool.open_pack(tmp_path / "a.pack"), [line.encode() for line in lines]),
    ]
    for name in ("a.zarr", "a.raw"):
        gridtool.convert(tmp_path / "a.nc", tmp_path / name)
    for name in ("a.nc", "a.zarr", "a.raw"):
        grid = gridtool.open_grid(tmp_path / name)
        pairs += [(grid["t"], maps), (grid.windows("t", 2), [maps[n : n + 2] for n in range(11)])]
    return pairs


def samples(batches):
    """A pack's by their data."""
    return [it for batch in batches for it in (batch["data"] if isinstance(batch, dict) else batch)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_datasets_work_in_worker_processes(datasets, start):
    # A spawned worker takes seconds to import PyTorch, so one set of workers reads them all.
    together = torch.utils.data.StackDataset(*(torch.utils.data.Subset(it, range(11)) for it, _ in datasets))
    for dataset, _ in datasets:
        assert len(dataset.__getitems__([3, 1])) == 2  # which also opens its files and starts its threads
    loader = torch.utils.data.DataLoader(
        together, 4, num_workers=2, multiprocessing_context=start, timeout=120
    )
    for batches, (_, expected) in zip(zip(*loader, strict=True), datasets, strict=True):
        assert np.array_equal(samples(batches), expected[:11])


def test_datasets_work_in_a_loader(datasets):
    for dataset, expected in datasets:
        loader = gridtool.Loader(dataset, 5, shuffle=True, cache="1MB")
        indices = gridtool.Loader(range(len(expected)), 5, shuffle=True)
        for _ in range(2):
            assert np.array_equal(samples(loader), [expected[n] for n in samples(indices)])


def test_the_halves_of_a_random_split_share_neither_cache_nor_state(tmp_path):
    whole = torch.utils.data.TensorDataset(torch.arange(80))
    halves = torch.utils.data.random_split(whole, [40, 40], torch.Generator().manual_seed(0))
    for hit_rate in (0, 1):
        loaders = [gridtool.Loader(it, 40, cache_dir=tmp_path, cache_key="v1") for it in halves]
        for loader, half in zip(loaders, halves, strict=True):
            ((rows,),) = loader
            assert (rows.tolist(), loader.stats.hit_rate) == (half.indices, hit_rate)
    with pytest.raises(gridtool.GridtoolError, match="another dataset"):
        loaders[0].load_state_dict(loaders[1].state_dict())


def test_the_manuals_training_loop_learns(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text()
    code = re.search(r"## Training on a CSV.*?```python\n(.*?)```", manual, re.S)[1]
    features = np.random.default_rng(0).normal(size=(4000, 3))
    table = np.c_[features @ [1, -2, 3], features]
    np.savetxt(tmp_path / "table.csv", table, delimiter=",", header="label,x1,x2,x3", comments="")
    monkeypatch.chdir(tmp_path)
    exec(code, names := {})
    assert names["model"].weight[0].tolist() == pytest.approx([1, -2, 3], abs=0.05)


def test_torchs_global_generator_repeats_on_processes():
    def epoch(processes):
        options = {"augment": lambda row, _: row + torch.rand(3), "processes": processes}
        return torch.cat(list(gridtool.Loader(torch.zeros(20, 3), 4, **options)))

    assert torch.equal(first := epoch(1), epoch(2)) and len(first.unique()) == 60
