"""HDF5 files whose values lie in other files."""

import os
import pickle
import resource

import h5py
import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from tests.io.test_remote import bucket, server  # noqa: F401
from tests.support import field, stored_by_zarr, write_netcdf

VALUES = field(6, 7)


def plain(path, values=VALUES):
    with h5py.File(path, "w") as root:
        root.create_dataset("v", data=values, compression="gzip")


def virtual(path, part):
    layout = h5py.VirtualLayout(VALUES.shape, "f4")
    source = h5py.VirtualSource(part, "v", VALUES.shape)
    layout[:2], layout[2:] = source[:2], source[2:]
    with h5py.File(path, "w") as root:
        root.create_virtual_dataset("v", layout)


def link(path, part):
    with h5py.File(path, "w") as root:
        root["v"] = h5py.ExternalLink(part, "/v")


def storage(path, part):
    with h5py.File(path, "w") as root:
        root.create_dataset("v", VALUES.shape, "f4", external=[(part, 0, h5py.h5f.UNLIMITED)])


def write_last(kind, path, values=VALUES):
    values.tofile(path) if kind is storage else plain(path, values)


@pytest.fixture(
    params=[
        *([kind] for kind in (virtual, link, storage)),
        *([outer, inner] for outer in (virtual, link) for inner in (virtual, link, storage)),
    ],
    ids=lambda kinds: "-".join(it.__name__ for it in kinds),
)
def chain(request, tmp_path, monkeypatch):
    """Each file names the next, in a folder below. The working folder has other values under that name."""
    folder = tmp_path / "data"
    for kind in request.param:
        (folder / "sub").mkdir(parents=True)
        kind(folder / "a.h5", "sub/a.h5")
        folder /= "sub"
    write_last(kind, folder / "a.h5")
    (tmp_path / "sub").mkdir()
    write_last(kind, tmp_path / "sub/a.h5", -VALUES)
    monkeypatch.chdir(tmp_path)
    return "data/a.h5", folder / "a.h5", kind


def test_parts_are_found_beside_the_file_that_names_them(chain, tmp_path):
    os.symlink(tmp_path / chain[0], tmp_path / "data/sub/alias.h5")
    grid = gridtool.open_grid(chain[0])
    gridtool.convert(chain[0], "out.zarr")
    np.testing.assert_array_equal(stored_by_zarr("out.zarr")["v"], VALUES)
    os.chdir("/")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(grid))["v"][1:4, 2:], VALUES[1:4, 2:])
    if len(chain[1].relative_to(tmp_path).parts) == 3:
        np.testing.assert_array_equal(gridtool.open_grid(tmp_path / "data/sub/alias.h5")["v"][:], VALUES)


@pytest.mark.parametrize("harm", ["no file", "no dataset", "too small"])
def test_a_missing_part_is_an_error(chain, harm):
    path, last, kind = chain
    if harm == "no file":
        last.unlink()
    elif harm == "too small" and kind is not link:
        write_last(kind, last, VALUES[:3])
    else:
        last.write_bytes(b"") if kind is storage else h5py.File(last, "w").close()
    for use in (lambda: gridtool.open_grid(path)["v"][:], lambda: gridtool.convert(path, "out.zarr")):
        with pytest.raises(GridtoolError, match=r"data/a\.h5: v needs .*sub/a\.h5"):
            use()


def test_a_changed_part_is_noticed(chain):
    path, last, kind = chain
    grid = gridtool.open_grid(path)
    grid["v"][:]
    write_last(kind, last, VALUES + 1)
    os.utime(last, (1, 1))
    with pytest.raises(GridtoolError, match="changed"):
        grid["v"][:]


@pytest.mark.parametrize("kind", [virtual, link, storage])
def test_a_file_in_a_bucket_reads_no_local_file(bucket, tmp_path, kind):  # noqa: F811
    write_last(kind, tmp_path / "local")
    kind(tmp_path / "a.h5", str(tmp_path / "local"))
    with pytest.raises(GridtoolError, match=r"a\.h5: v is a virtual dataset, .* plain local file"):
        gridtool.open_grid(bucket.upload(tmp_path / "a.h5"))


def test_more_parts_than_descriptors_in_a_netcdf_file(tmp_path):
    layout = h5py.VirtualLayout((100, 2), "f4")
    for n in range(100):
        plain(tmp_path / f"{n}.h5", np.float32([n, -n]))
        layout[n] = h5py.VirtualSource(f"{n}.h5", "v", (2,))
    write_netcdf(tmp_path / "a.nc", {"t": ("t", np.arange(100))})
    with h5py.File(tmp_path / "a.nc", "r+") as root:
        root.create_virtual_dataset("v", layout)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 60, limits[1]))
    try:
        found = gridtool.open_grid(tmp_path / "a.nc", workers=1)["v"][:]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert found.tolist() == [[n, -n] for n in range(100)]


def test_numbered_parts(tmp_path):
    for n in range(3):
        plain(tmp_path / f"{n}.h5", VALUES[2 * n : 2 * n + 2])
    space = h5py.h5s.create_simple((0, 7), (h5py.h5s.UNLIMITED, 7))
    space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (2, 1), (2, 7))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_virtual(space, b"%b.h5", b"v", h5py.h5s.create_simple((2, 7)))
    with h5py.File(tmp_path / "a.h5", "w") as root:
        h5py.h5d.create(root.id, b"v", h5py.h5t.IEEE_F32LE, space, properties)
    np.testing.assert_array_equal(gridtool.open_grid(tmp_path / "a.h5")["v"][:], VALUES)
    (tmp_path / "1.h5").unlink()
    with pytest.raises(GridtoolError, match=r"1\.h5, which is missing"):
        gridtool.open_grid(tmp_path / "a.h5")["v"][:]


def test_a_linked_group_of_a_netcdf_file(tmp_path):
    with netCDF4.Dataset(tmp_path / "part.nc", "w") as root:
        group = root.createGroup("g")
        group.createDimension("t", None)
        group.createVariable("t", "i4", "t")[:] = [1, 2, 3]
        codec = "zstd" if netCDF4.__has_zstandard_support__ else "zlib"
        group.createVariable("short", "f4", "t", compression=codec)[:2] = [5, 6]
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root["g"] = h5py.ExternalLink("part.nc", "/g")
    np.testing.assert_array_equal(gridtool.open_grid(tmp_path / "a.h5")["g/short"][:], [5, 6, np.nan])


def test_scalars_text_and_mappings_within_the_file(tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as root:
        root["one"], root["names"] = 1.5, np.array(["a", "bc"], h5py.string_dtype())
    VALUES.tofile(tmp_path / "raw")
    storage(tmp_path / "a.h5", "raw")
    layout = h5py.VirtualLayout((2, 3), "f4")
    layout[0] = h5py.VirtualSource(".", "v", VALUES.shape)[::2, 1]
    with h5py.File(tmp_path / "a.h5", "r+") as root:
        root["one"], root["names"] = (h5py.ExternalLink("part.h5", it) for it in ("one", "names"))
        root["soft"] = h5py.SoftLink("/one")
        root.create_virtual_dataset("picked", layout, fillvalue=-1)
    gridtool.convert(tmp_path / "a.h5", tmp_path / "a.zarr")
    found = {name: it.tolist() for name, it in stored_by_zarr(tmp_path / "a.zarr").items()}
    picked = [VALUES[::2, 1].tolist(), [-1] * 3]
    assert found == {"one": 1.5, "soft": 1.5, "names": ["a", "bc"], "v": VALUES.tolist(), "picked": picked}


@pytest.mark.parametrize("name", ["part.h5", "virtual.h5", "link.h5", "storage.h5"])
def test_the_caller_may_have_the_dataset_open(tmp_path, name):
    plain(tmp_path / "part.h5")
    VALUES.tofile(tmp_path / "raw")
    for kind, part in ((virtual, "part.h5"), (link, "part.h5"), (storage, "raw")):
        kind(tmp_path / f"{kind.__name__}.h5", part)
    with h5py.File(tmp_path / name) as root:
        held = root["v"]
        np.testing.assert_array_equal(gridtool.open_grid(tmp_path / name)["v"][:], VALUES)
        assert held.shape == VALUES.shape
