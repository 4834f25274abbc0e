"""A small sound file for each reader of grids."""

import json
import re
import struct

import eccodes
import netCDF4
import numpy as np
from numcodecs import PCodec
from numcodecs.jenkins import jenkins_lookup3
from xxhash import xxh3_64_intdigest

import gridtool
from gridtool.formats.netcdf.outline import Outline
from tests.formats.grib_messages import field
from tests.fuzzing.damage import Target, damaged, edited, overwritten
from tests.fuzzing.targets import archive, cells, small_weather, target, written
from tests.support import write_netcdf


def corners(path):
    """Damage can describe a sound array of any size."""
    with gridtool.open_grid(path, decode=False) as grid:
        return {it: grid[it][(slice(60),) * len(grid[it].shape)].tolist() for it in sorted(grid)}


@target("damaged", "resealed")
def hdf5_header(folder, variant):
    paths, parsed, sealed = [small_weather(folder, number) for number in range(3)], [], []

    class Watched(Outline):
        def _read(self, address, length):
            parsed.append(range(address, address + min(length, 400)))
            return super()._read(address, length)

        def _checked(self, address, length, signature):
            sealed.append((address, address + length))
            return super()._checked(address, length, signature)

    with paths[2].open("rb") as file:
        outline = Watched(file.fileno(), paths[2].stat().st_size)
    parsed += [range(at, at + 120) for name in sorted(outline.chunked) if (at := outline.addresses[name])] * 3

    def damage(data, rng):
        data = bytearray(overwritten(data, rng, rng.choice(rng.choice(parsed))))
        for start, stop in sealed if variant == "resealed" else ():
            struct.pack_into("<I", data, stop, jenkins_lookup3(bytes(data[start:stop])))
        return data

    def read(path):
        gridtool.open_grid(paths[0]).close()  # keeps the pattern among the latest
        with gridtool.open_grid(path, decode=False) as grid:
            return [(grid[it][...].tolist(), grid[it].attrs.get("units")) for it in ("t2m", "msl")]

    def reference(path):
        with netCDF4.Dataset(path) as file:
            file.set_auto_maskandscale(False)
            return [(file[it][...].tolist(), getattr(file[it], "units", None)) for it in ("t2m", "msl")]

    cells(paths[1])
    return Target(paths[2], read, damage, reference=reference)


@target("1-simple", "2-simple", "2-ccsds", "2-complex", "1-bitmap", "2-bitmap")
def grib(folder, variant):
    edition, kind = variant.split("-")
    keys = {"bitmapPresent": 1} if kind == "bitmap" else {"packingType": f"grid_{kind}"}
    path = written(folder / "in.grib", field(int(edition), **keys))

    def read(path):
        with gridtool.open_grid(path) as grid:
            values = np.concatenate([grid[it][...].ravel() for it in grid if grid[it].dtype == "f4"])
            return np.sort(values).tobytes()

    def reference(path):
        handle = eccodes.codes_new_from_message(path.read_bytes()[path.read_bytes().index(b"GRIB") :])
        try:
            eccodes.codes_set(handle, "missingValue", np.nan)
            with np.errstate(over="ignore"):
                return np.sort(eccodes.codes_get_values(handle).astype("f4")).tobytes()
        finally:
            eccodes.codes_release(handle)

    return Target(path, read, reference=reference)


@target("1", "2")
def grib_series(folder, variant):
    """Damage to a message's header, among many that are parsed at once and several kinds of grid."""
    edition = int(variant)
    kinds = [{"stepType": "accum", "stepRange": "0-6"}, {"packingType": "grid_second_order"}]
    kinds += [{"sample": f"{it}_grib{edition}"} for it in ("reduced_gg_pl_32", "polar_stereographic_sfc")]
    odd = [field(edition, **it, paramId=130) for it in kinds]
    before = b"".join(field(edition, dataTime=100 * hour) for hour in range(10))

    def damage(_, rng):
        message = rng.choice([*odd, field(edition, dataTime=1200)])
        return before + overwritten(message, rng, rng.randrange(min(len(message), 200)))

    return Target(written(folder / "in.grib", before), corners, damage)


@target("chunks", "metadata")
def pcodec_zarr(folder, variant):
    values = np.random.default_rng(0).integers(0, 300, (4, 60)).astype("f4") / 4
    array = {"shape": [4, 60], "chunks": [4, 60], "dtype": "<f4", "zarr_format": 2, "order": "C"}
    array |= {"compressor": {"id": "pcodec", "level": 8}, "filters": None, "fill_value": None}
    (store := folder / "in.zarr").mkdir()
    metadata = written(store / ".zarray", json.dumps(array).encode())
    chunk = written(store / "0.0", PCodec().encode(values))

    def read(_):
        return corners(store).get("data")

    def reference(path):
        PCodec().decode(path.read_bytes(), out := np.empty(values.size, "f4"))
        return out.reshape(values.shape).tolist()

    if variant == "metadata":
        return Target(metadata, read, edited, in_place=True, names=(store.name,))
    return Target(chunk, read, reference=reference, in_place=True, names=(store.name,))


@target()
def tiny_chunks(folder):
    values = np.arange(600, dtype="i4").reshape(300, 2)
    path = write_netcdf(folder / "in.nc", {it: ("x y", values, {}, {"chunksizes": (1, 1)}) for it in "ab"})
    nodes = [it.start() for it in re.finditer(b"TREE\1", path.read_bytes())]

    def damage(data, rng):
        return overwritten(data, rng, rng.choice(nodes) + rng.randrange(rng.choice([8, 200, 1200])))

    def reference(path):
        with netCDF4.Dataset(path) as file:
            file.set_auto_mask(False)
            return {name: file[name][...].tolist() for name in "ab"}

    return Target(path, cells, damage, reference=reference)


@target("damaged", "resealed", "resealed-grib")
def grid_index(folder, variant):
    if variant.endswith("grib"):
        paths = [written(folder / f"part{n}.grib", field(dataTime=600 * n)) for n in range(2)]
    else:
        paths = [small_weather(folder, number) for number in range(2)]
    gridtool.index(paths, out=folder / "all.gidx")

    def resealed(data, rng):
        end = 24 + int.from_bytes(data[12:16], "little")
        header, body = data[24:end], data[end:-8]
        if (way := rng.random()) < 0.1:
            header = edited(header, rng)
        elif way < 0.5:
            body = overwritten(body, rng)
        else:  # keeps the JSON valid
            at = rng.choice([at for at, byte in enumerate(body) if byte in b"0123456789"])
            body = body[:at] + bytes([rng.choice(b"0123456789-")]) + body[at + 1 :]
        seed = xxh3_64_intdigest(header)
        seal = struct.pack("<Q", xxh3_64_intdigest(body, seed))
        return data[:12] + struct.pack("<IQ", len(header), seed) + header + body + seal

    is_sealed = variant == "damaged"
    damage = damaged if is_sealed else resealed
    return Target(folder / "all.gidx", cells, damage, is_sealed, in_place=True, names=(folder.name,))


@target("damaged", "edited", "metadata", "templates")
def references(folder, variant):
    gridtool.index([small_weather(folder, number) for number in range(2)], out=folder / "all.json")
    document = json.loads((folder / "all.json").read_text())
    if variant == "templates":
        array = {"shape": [4], "chunks": [2], "dtype": "|u1", "zarr_format": 2, "order": "C"}
        array |= {"compressor": None, "filters": None, "fill_value": None}
        run = {"key": "a/{{i}}", "url": "{{u}}", "offset": "{{(i + 1) * 8}}", "length": "2"}
        refs = {".zgroup": {"zarr_format": 2}, "a/.zarray": array, "a/.zattrs": {"_ARRAY_DIMENSIONS": ["x"]}}
        document = {"version": 1, "templates": {"u": str(folder / "part0.nc")}}
        document |= {"gen": [run | {"dimensions": {"i": {"stop": 2}}}], "refs": refs}
        (folder / "all.json").write_text(json.dumps(document))

    def in_metadata(_, rng):
        refs = {key: it for key, it in document["refs"].items() if key != ".zmetadata"}
        key = rng.choice([key for key in refs if key.endswith(("/.zarray", "/.zattrs"))])
        text = refs[key] if isinstance(refs[key], str) else json.dumps(refs[key])
        return json.dumps(document | {"refs": refs | {key: edited(text, rng).decode()}}).encode()

    def either(data, rng):
        return rng.choice([damaged, edited])(data, rng)

    damage = {"damaged": damaged, "edited": edited, "metadata": in_metadata, "templates": either}[variant]
    return Target(folder / "all.json", corners, damage, in_place=True, names=(folder.name,))


@target("stored.zip", "zip", "tar", "tar.gz")
def grids_in(folder, variant):
    variables = {"a": ("x", np.arange(40, dtype="i4"), {})}
    data = write_netcdf(folder / "a.nc", variables, format="NETCDF3_CLASSIC").read_bytes()
    path = written(folder / f"in.{variant}", archive(variant, {"a.nc": data}))
    return Target(path, cells, is_checksummed=variant != "tar")
