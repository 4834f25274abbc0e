"""Archives as plain files, which the readers that `bench` compares need."""

from pathlib import Path

from gridtool.formats.contents import contents_of
from gridtool.formats.detect import is_compressed_table
from gridtool.formats.probe import Probe
from gridtool.io.containers.listing import container_kind
from gridtool.io.places import open_tree, place_of, size_on_disk, stamp
from gridtool.io.source import ByteSource, Location
from gridtool.io.space import check_room
from gridtool.sizes import MiB


def is_archive(path: Path) -> bool:
    return path.is_file() and bool(container_kind(Probe(path).head)) and not is_compressed_table(path)


def unpacked(paths: list[Path], folder: Path) -> list[Path]:
    """With copies in `folder` of the grids in each archive. An earlier run's copies are used again."""
    files = []
    for path in paths:
        if not is_archive(path):
            files.append(path)
            continue
        home = folder / f"{path.name}-{stamp(path)[:8]}"
        for number, member in enumerate(contents_of([path], folder, in_full=True).paths):
            copy = home / f"{number}-{Path(str(member)).stem[:100]}{member.suffix[:20]}"
            if not copy.exists():
                check_room(folder, size_on_disk(member), str(member))
                home.mkdir(0o700, exist_ok=True)
                _copy(member, home / f".{number}.partial").rename(copy)
            files.append(copy)
    return files


def _copy(member: Location, to: Path) -> Path:
    if file := place_of(member).open(member):
        _write(file, to)
        return to
    store = open_tree(member)
    for key in store.sizes():
        if ".." not in key.split("/") and (file := store.open(key)):
            _write(file, to / key)
    return to


def _write(file: ByteSource, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    with to.open("wb") as out:
        for at in range(0, file.size, MiB):
            out.write(file.read(at, min(MiB, file.size - at)))
