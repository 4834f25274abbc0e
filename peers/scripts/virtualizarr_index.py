"""virtualizarr_index.py FOLDER DEST serial|processes: one-step files to a virtual Icechunk store."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import icechunk
import xarray as xr
from obspec_utils.registry import ObjectStoreRegistry
from obstore.store import LocalStore
from virtualizarr import open_virtual_dataset
from virtualizarr.parsers import HDFParser

GRID = ["latitude", "longitude"]


def virtual(path, drop=GRID):
    """Only the first file's grid is read, and nothing is compared with it."""
    registry = ObjectStoreRegistry({"file://": LocalStore()})
    parser, loaded = HDFParser(drop_variables=drop), ["time", *(it for it in GRID if it not in drop)]
    return open_virtual_dataset(
        path.as_uri(), registry, parser, loadable_variables=loaded, decode_times=False
    )


folder, dest, way = Path(sys.argv[1]), *sys.argv[2:]
first, *rest = sorted(folder.glob("*.nc"))
if way == "processes":
    # Forked, to import nothing twice, and before obstore's first request, after which a child hangs.
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        others = list(pool.map(virtual, rest, chunksize=25))
else:
    others = list(map(virtual, rest))
head = virtual(first, drop=[])
joining = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "override"}
dataset = xr.concat([head.drop_vars(GRID), *others], "time", **joining).assign_coords(head[GRID].coords)

icechunk.set_logs_filter("error")
config = icechunk.RepositoryConfig.default()
config.set_virtual_chunk_container(
    icechunk.VirtualChunkContainer(f"{folder.as_uri()}/", icechunk.local_filesystem_store(str(folder)))
)
session = icechunk.Repository.create(icechunk.local_filesystem_storage(dest), config).writable_session("main")
dataset.vz.to_icechunk(session.store)
session.commit("Index")
