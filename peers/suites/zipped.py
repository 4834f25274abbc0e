"""A deflated zip of NetCDF to Zarr maps, against `unzip` and then `convert`."""

import shutil
import sys
import zipfile

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import era5_like, small_files


def run(harness):
    for title, plain in (("one large file", era5_like(harness)), ("1,000 files", small_files(harness))):
        yield race(harness, f"A zip of {title}", plain)


def race(harness, title, plain):
    source = harness.input(f"{plain.stem}.zip", lambda path: _write_zip(path, plain))
    # Both write below one folder, which the harness clears between runs.
    output = harness.folder / "from-zip"
    store = output / "converted.zarr"
    unzip = 'unzip -q "$2" -d "$1/files"' if shutil.which("unzip") else '"$4" -m zipfile -e "$2" "$1/files"'
    steps = {
        "gridtool": '"$3" convert "$2" "$1/converted.zarr"',
        "unzip, then convert": f'{unzip} && "$3" convert "$1/files/*.nc" "$1/converted.zarr"',
    }
    words = ["sh", output, source, GRIDTOOL, sys.executable]
    timings = harness.race(
        title,
        {name: ["sh", "-c", f'mkdir "$1" && {it}', *words] for name, it in steps.items()},
        inputs=[source],
        output=output,
        check=[*script("check_store.py"), plain, store],
    )
    speedup = timings["unzip, then convert"].seconds / timings["gridtool"].seconds
    return Target(f"{title}: speed over unzip", speedup, "x", at_least=1)


def _write_zip(path, plain):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(plain.glob("*.nc")) if plain.is_dir() else [plain]:
            archive.write(file, file.name)
