"""Everything that gridtool writes, as `mishaps` runs it."""

import gzip
import os
import tarfile
import zipfile
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import gridtool
from tests.mishaps import Writer, faults_of
from tests.support import write_weather
from tests.web_server import WebServer


def grids():
    write_weather("in/a.nc", steps=3, lats=3, lons=4)
    write_weather("in/b.nc", steps=3, lats=3, lons=4, start=3, seed=2)
    write_weather("in/new.nc4", steps=3, lats=3, lons=4, start=1, seed=4)


def zipped_grids():
    grids()
    with zipfile.ZipFile("in/grids.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("in/a.nc", "a.nc")


def lines(start, stop):
    return "".join(f'{{"n": {it}}}\n' for it in range(start, stop))


def texts():
    Path("in/a.jsonl").write_text(lines(0, 300))
    Path("in/a.jsonl.gz").write_bytes(gzip.compress(lines(0, 300).encode()))
    Path("in/a.csv").write_text("x,y\n" + "".join(f"{it},{it / 4}\n" for it in range(99)))


def grow():
    with open("in/a.jsonl", "a") as file:
        file.write(lines(300, 400))


def shards():
    Path("in/shards").mkdir()
    for it in range(3):
        Path(f"in/shards/{it}.jsonl").write_text(lines(10 * it, 10 * it + 10))


def small_files():
    Path("in/files").mkdir()
    with tarfile.open("in/a.tar.gz", "w:gz") as tar, zipfile.ZipFile("in/a.zip", "w") as archive:
        for name in ("a.txt", "a.cls", "b.txt", "b.cls", "c.txt", "c.cls"):
            (path := Path("in/files", name)).write_text(name * 99)
            tar.add(path, name)
            archive.write(path, name)


def count_reads():
    with gridtool.open_pack("out/a.pack", track=True) as pack:
        pack.take([4, 4, 5])


def harm():
    """A changed byte, a cut file and a lost one."""
    changed, cut, lost = map(Path("out/a.raw").joinpath, ("t2m.npy", "msl.npy", "gridtool.json"))
    changed.write_bytes(changed.read_bytes()[:-1] + b"?")
    os.truncate(cut, cut.stat().st_size - 9)
    lost.unlink()


def sound_cells():
    """Reading alone does not check a raw store."""
    return not gridtool.verify("out/a.raw").problems and cells("out/a.raw")


@cache
def site():
    """Each fork shares its parent's server. That runs no step, so its writes are no file operations."""
    return WebServer(Path("in")).url


def fetch():
    return records(f"{site()}/a.jsonl.gz")


def cells(path, **options):
    with gridtool.open_grid(path, **options) as grid:
        return {name: grid[name][...].tobytes() for name in ("time", "t2m", "msl")}


def through_the_tier():
    values = cells("in/a.nc", cache_dir=True)
    return values, [it.read_text() for it in Path("cache").rglob("*.label")]


def records(path):
    with gridtool.open_text(path) as text:
        return list(text[:])


def samples():
    with gridtool.open_pack("out/a.pack") as pack:
        return [repr(pack[it]) for it in range(len(pack))]


def bytes_of(path):
    return Path(path).read_bytes()


def export():
    """The last step of `bench --export`, without the timing."""
    from gridtool.benchmark import export

    export._WRITERS[".json"] = bytes
    export.write_export(300, Path("out/a.json"))


def store(dest, step, *before, **options):
    before = [grids, *(it.format(dest) for it in before)]
    return Writer(before, step.format(dest), partial(cells, dest), **options)


def file(dest, step, *before):
    return Writer(list(before), step.format(dest), partial(bytes_of, dest))


def text(path, *before, **options):
    return Writer(list(before), f"rows {path} --count", partial(records, path), **options)


CREATE, PROTECT = "convert in/a.nc {}", "protect {}"
OVERWRITE, APPEND = "convert in/b.nc {} --overwrite", "convert in/b.nc {} --append"
UPDATE, INDEX = "convert in/new.nc4 {} --update", "index in/a.nc in/b.nc --out {}"
PACK = "pack in/files out/a.pack"
BUCKET = "mishaps"
IN_BUCKET = f"s3://{BUCKET}/a.zarr"

WRITERS = {
    "zarr": store("out/a.zarr", CREATE),
    "bucket": store(
        IN_BUCKET, CREATE, prefix=IN_BUCKET, always=[("killed", "request .*/c/"), ("killed", "request")]
    ),
    "netcdf": store("out/a.nc", CREATE),
    "overwrite": store("out/a.raw", OVERWRITE, CREATE),
    "append zarr": store("out/a.zarr", APPEND, CREATE),
    "append raw": store("out/a.raw", APPEND, CREATE, PROTECT),
    "update zarr": store("out/a.zarr", UPDATE, CREATE, PROTECT, may_refuse=True),
    "update raw": store(
        "out/a.raw", UPDATE, CREATE, PROTECT, may_refuse=True, rival="convert in/b.nc out/a.raw --update"
    ),
    "first append": store(
        "out/a.raw",
        APPEND,
        rival="convert in/a.nc out/a.raw --update",
        always=[("rivalled", "mkdir .*partial$")],
    ),
    "protect": store("out/a.raw", PROTECT, CREATE),
    "repair": Writer(
        [grids, CREATE.format("out/a.raw"), "protect out/a.raw --overhead 50", harm],
        "verify out/a.raw --repair",
        sound_cells,
        same_bytes=False,  # what it overwrites is kept under a random name
        always=[("killed", "remove .*lease"), ("rivalled", "mkdir .*partial$")],
    ),
    "icechunk": store("out/a.icechunk", CREATE, same_bytes=False),
    "update icechunk": store(
        "out/a.icechunk", UPDATE, CREATE, same_bytes=False, rival="convert in/b.nc out/a.icechunk --update"
    ),
    "unpacked member": Writer([zipped_grids], "convert in/grids.zip out/a.raw", partial(cells, "out/a.raw")),
    "csv": file("out/a.csv", CREATE, grids),
    "parquet": file("out/a.parquet", CREATE, grids),
    "from csv": file("out/a.parquet", "convert in/a.csv {}", texts),
    "grid index": store("out/a.gidx", INDEX, same_bytes=False, always=[("killed", "rename")]),
    "refreshed index": store("out/a.gidx", INDEX, "index in/a.nc --out {}", same_bytes=False),
    "kerchunk": store("out/a.json", INDEX, "index in/a.nc --out {}"),
    "frames": text("in/a.jsonl.gz", texts, always=[("killed", "remove .*lock"), ("full", "^write")]),
    "remote text": Writer([texts], fetch, fetch),
    "grown text": text("in/a.jsonl", texts, "index in/a.jsonl", grow, always=[("killed", "^write")]),
    "catalogue": text("in/shards", shards),
    "shuffle": Writer(
        [texts, Path("out/a").touch],
        "rows in/a.jsonl --shuffle > out/a",
        partial(records, "in/a.jsonl"),
        always=[("full", "remove")],
    ),
    "pack of a tar": Writer([small_files], "pack in/a.tar.gz out/a.pack", samples),
    "grouped zip": Writer([small_files], "pack in/a.zip out/a.pack --group", samples),
    "regroup": Writer(
        [small_files, PACK, "protect out/a.pack", count_reads],
        "pack out/a.pack --regroup",
        samples,
        rival="pack in/a.zip out/a.pack --group --overwrite",
    ),
    "read counts": Writer([small_files, PACK], count_reads, samples),
    "plot": file("out/a.png", "plot in/a.nc t2m --out {}", grids),
    "export": Writer([], export, partial(bytes_of, "out/a.json")),
    "disk tier": Writer([grids], "cache warm in/a.nc", through_the_tier, always=[("full", "mkdir")]),
}


def faults_among(names, folder, is_sample):
    # Otherwise its list of fonts would be made among the plot's file operations.
    os.environ["MPLCONFIGDIR"] = os.path.join(os.environ["XDG_CACHE_HOME"], "matplotlib")
    import_module("matplotlib.font_manager")
    site()
    found = {
        name: faults_of(WRITERS[name], folder / str(number), name if is_sample else None)
        for number, name in enumerate(names)
    }
    return {name: faults for name, faults in found.items() if faults}
