"""Find the other files that an HDF5 file takes values from, by virtual dataset, link or external storage.

HDF5 looks for them in the working folder too, and gives fill values or zeros for what it cannot find. So
each is found and checked here first, where HDF5 will look before it tries the working folder.
"""

import glob
import itertools
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.netcdf.handles import H5Object, H5Properties, H5Space, h5py
from gridtool.formats.netcdf.heaps import check_header_heaps
from gridtool.io.places import SourceFile
from gridtool.model.boxes import Box, Shape
from gridtool.model.dataset import Dataset, path_in

# HDF5's own limit for links. It also ends circles.
_MOST_HOPS = 16


class LinkedFile(SourceFile):
    """A file that another one names."""

    is_hdf5 = True
    has_sound_heaps = False  # in its header


# The files that a box needs. None is all of the dataset.
Need = tuple[Box | None, list[LinkedFile]]


@dataclass
class Sources:
    """Where the values of one dataset are."""

    needs: list[Need]
    chunks: Shape | None = None  # of a dataset that really holds values
    filters: dict[int, str] = field(default_factory=dict)
    unchecked_strings: dict[tuple[str, str], Shape] = field(default_factory=dict)  # by file and dataset
    has_storage: bool = False  # whether any values are in external storage
    fault: str = ""  # why it cannot be read


@dataclass
class Links:
    files: dict[str, LinkedFile] = field(default_factory=dict)
    sources: dict[str, Sources] = field(default_factory=dict)  # of the datasets that lie elsewhere
    shape_header: bool = False  # whether names or shapes, and not just values, come from other files


def linked_paths(dataset: Dataset) -> list[Path]:
    return list(dict.fromkeys(Path(it.path) for it in dataset.files if isinstance(it, LinkedFile)))


@contextmanager
def with_absolute_names(dataset: H5Object, name: str) -> Iterator[H5Object]:
    """A stand-in, since HDF5 looks for external storage in the working folder alone."""
    with tempfile.NamedTemporaryFile() as scratch:
        with h5py.File(scratch.name, "w") as root:
            _, path = LinkFinder(name, has_folder=True).stand_in(dataset, root)
        # HDF5 opens the linked files in the mode of this file.
        with h5py.File(scratch.name, "r") as root:
            yield root[path]


def filters_of(dataset: H5Object) -> dict[int, str]:
    properties = dataset.get_create_plist()
    filters = map(properties.get_filter, range(properties.get_nfilters()))
    return {number: name.decode(errors="replace").split(";")[0] for number, _, _, name in filters}


class LinkFinder:
    def __init__(self, name: str, has_folder: bool) -> None:
        self.name, self.has_folder, self.links = name, has_folder, Links()

    def visit(self, group: H5Object, path: str, via: list[LinkedFile], above: tuple[object, ...]) -> Links:
        if group in above:
            raise GridtoolError(f"{self.name}: the group {path} is linked into itself")
        # Every header pays for this walk, so the usual link is opened without further questions.
        kinds: dict[bytes, int] = {}
        group.links.iterate(lambda link, info: kinds.update({link: info.type}), info=True)
        for link, kind in kinds.items():
            name, files = path_in(path, link.decode(errors="replace")), list(via)
            is_hard = kind == h5py.h5l.TYPE_HARD
            try:
                node = h5py.h5o.open(group, link) if is_hard else self._follow(group, link, files, 0)
            except GridtoolError as error:
                raise type(error)(f"{self.name}: {name} {error}") from None
            self.links.shape_header |= bool(files)
            if isinstance(node, h5py.h5g.GroupID):
                self.visit(node, name, files, (*above, group))
            elif isinstance(node, h5py.h5d.DatasetID) and (files or _lies_elsewhere(node)):
                self._enter(name, node, files)
        return self.links

    def _enter(self, name: str, dataset: H5Object, via: list[LinkedFile]) -> None:
        if not self.has_folder:
            raise GridtoolError(f"{self.name}: {name} {_ONLY_ON_DISK}")
        sources = self.links.sources[name.replace("_nc4_non_coord_", "")] = Sources([(None, via)])
        try:
            sources.needs += self._needs(dataset, sources, 0)
        except DamageError as error:
            sources.fault = f"{self.name}: {name} {error}"

    def _follow(self, node: H5Object, path: bytes, files: list[LinkedFile], hops: int) -> H5Object:
        """The object at `path`. The files on the way to it are added to `files`."""
        if hops > _MOST_HOPS:
            raise DamageError("is linked in a circle")
        node = h5py.h5o.open(node, b"/") if path.startswith(b"/") else node
        for link in (it for it in path.split(b"/") if it not in (b"", b".")):
            if not isinstance(node, h5py.h5g.GroupID) or not node.links.exists(link):
                raise DamageError(f"needs {os.fsdecode(path)} in {_file_of(node)}, which is missing")
            kind = node.links.get_info(link).type
            if kind == h5py.h5l.TYPE_EXTERNAL:
                file, target = node.links.get_val(link)
                other = self._open(node, os.fsdecode(file), "HDF5_EXT_PREFIX", files)
                node = self._follow(other, target, files, hops + 1)
            elif kind == h5py.h5l.TYPE_SOFT:
                node = self._follow(node, node.links.get_val(link), files, hops + 1)
            else:
                node = h5py.h5o.open(node, link)
        return node

    def _needs(self, dataset: H5Object, sources: Sources, hops: int) -> Iterator[Need]:
        properties = dataset.get_create_plist()
        if hops > _MOST_HOPS:
            raise DamageError("is made of itself")
        if properties.get_layout() == h5py.h5d.CHUNKED:
            sources.chunks = sources.chunks or properties.get_chunk()
            sources.filters |= filters_of(dataset)
        if dataset.dtype.hasobject and not _lies_elsewhere(dataset):
            path = h5py.h5i.get_name(dataset).decode().lstrip("/")
            sources.unchecked_strings[_file_of(dataset), path] = dataset.shape
        if properties.get_external_count():
            sources.has_storage = True
            yield None, [file for file, _, _ in self._storage(dataset, properties)]
        for n, target in _mappings(properties):
            is_unlimited = _is_unlimited(target)
            self.links.shape_header |= is_unlimited
            files: list[LinkedFile] = []
            names = properties.get_virtual_filename(n), properties.get_virtual_dsetname(n)
            for source in self._mapped(dataset, *names, files):
                files += [file for _, some in self._needs(source, sources, hops + 1) for file in some]
                if not is_unlimited and not _covers(source, properties.get_virtual_srcspace(n), target):
                    raise DamageError(f"needs another shape of {names[1]} than {_file_of(source)} has")
            yield None if is_unlimited else _bounds(target), files

    def stand_in(self, dataset: H5Object, root: H5Object) -> tuple[bytes, bytes]:
        """The file and the path of a dataset with the same values, whose files have absolute names."""
        own, properties = dataset.get_create_plist(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        if not _lies_elsewhere(dataset):
            in_file, path = os.fsencode(_file_of(dataset)), h5py.h5i.get_name(dataset)
            return in_file.replace(b"%", b"%%"), path.replace(b"%", b"%%")
        for file, offset, nbytes in self._storage(dataset, own):
            properties.set_external(os.fsencode(file.path), offset, nbytes)
        is_virtual = own.get_layout() == h5py.h5d.VIRTUAL
        if is_virtual and own.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
            own.get_fill_value(fill := np.zeros(1, dataset.dtype))
            properties.set_fill_value(fill)
        for n, target in _mappings(own):
            if _is_unlimited(target):
                raise GridtoolError(f"{self.name} maps external storage without limit, which cannot be read")
            (source,) = self._mapped(dataset, own.get_virtual_filename(n), own.get_virtual_dsetname(n), [])
            selection = own.get_virtual_srcspace(n)
            selection.extent_copy(source.get_space())
            properties.set_virtual(target, *self.stand_in(source, root), selection)
        name = str(len(root)).encode()
        h5py.h5d.create(root.id, name, dataset.get_type().copy(), dataset.get_space(), properties)
        return b".", name

    def _mapped(self, dataset: H5Object, file: str, name: str, files: list[LinkedFile]) -> Iterator[H5Object]:
        """The source of a mapping or, where `%b` stands for a number, each of them."""

        def spelled(pattern: str, number: object) -> str:
            return "%".join(it.replace("%b", str(number)) for it in pattern.split("%%"))

        is_numbered = any(spelled(it, 0) != spelled(it, 1) for it in (file, name))
        for number in itertools.count() if is_numbered else [0]:
            try:
                own = spelled(file, number)
                root = dataset if own == "." else self._open(dataset, own, "HDF5_VDS_PREFIX", files)
                source = self._follow(root, os.fsencode(f"/{spelled(name, number)}"), files, 0)
            except DamageError:
                # HDF5 takes the first gap for the end.
                pattern = spelled(glob.escape(file), "[0-9]*")
                if number and len(glob.glob(pattern, root_dir=os.path.dirname(_file_of(dataset)))) <= number:
                    return
                raise
            if not isinstance(source, h5py.h5d.DatasetID):
                raise DamageError(f"needs {name} in {_file_of(source)} to be a dataset")
            yield source

    def _storage(self, dataset: H5Object, properties: H5Properties) -> Iterator[tuple[LinkedFile, int, int]]:
        prefix = os.environ.get("HDF5_EXTFILE_PREFIX") or "${ORIGIN}"
        folder = prefix.replace("${ORIGIN}", os.path.dirname(_file_of(dataset)))
        left = math.prod(dataset.shape) * dataset.get_type().get_size()
        for name, offset, nbytes in map(properties.get_external, range(properties.get_external_count())):
            if not (nbytes := min(nbytes, left)):
                continue
            file = self._file([os.path.join(folder, os.fsdecode(name))])
            file.is_hdf5, left = False, left - nbytes
            if (size := os.path.getsize(file.path)) < offset + nbytes:
                raise DamageError(f"needs {offset + nbytes:,} bytes of {file.name}, which has {size:,}")
            yield file, offset, nbytes

    def _open(self, node: H5Object, name: str, variable: str, files: list[LinkedFile]) -> H5Object:
        if not self.has_folder:
            raise GridtoolError(_ONLY_ON_DISK)
        home = os.path.dirname(_file_of(node))
        prefixes = filter(None, os.environ.get(variable, "").replace("${ORIGIN}", home).split(os.pathsep))
        # A file that is no longer at its absolute path is looked for by its last name.
        places, rest = ([name], os.path.basename(name)) if os.path.isabs(name) else ([], name)
        files.append(file := self._file(places + [os.path.join(it, rest) for it in (*prefixes, home)]))
        if not file.has_sound_heaps:
            with closing(file):
                check_header_heaps(file)
            file.has_sound_heaps = True
        try:
            return h5py.h5g.open(h5py.h5f.open(os.fsencode(file.path), h5py.h5f.ACC_RDONLY), b"/")
        except OSError as error:
            raise DamageError(f"needs {file.name}, which cannot be opened ({error})") from None

    def _file(self, places: list[str]) -> LinkedFile:
        if (path := next(filter(os.path.isfile, places), None)) is None:
            raise DamageError(f"needs {places[-1]}, which is missing")
        # The system resolves `..` after links, and a name's own link decides where its linked files are.
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        if path not in self.links.files:
            self.links.files[path] = LinkedFile(Path(path))
        return self.links.files[path]


_ONLY_ON_DISK = (
    "is a virtual dataset, an external link or external storage, which is read only from a plain local file; "
    "download or unpack the file with its parts"
)


def _lies_elsewhere(dataset: H5Object) -> bool:
    properties = dataset.get_create_plist()
    return bool(properties.get_layout() == h5py.h5d.VIRTUAL or properties.get_external_count())


def _mappings(properties: H5Properties) -> Iterator[tuple[int, H5Space]]:
    """The number of each mapping of a virtual dataset, and the cells that it fills."""
    for n in range(properties.get_virtual_count() if properties.get_layout() == h5py.h5d.VIRTUAL else 0):
        target = properties.get_virtual_vspace(n)
        if _is_unlimited(target) or target.get_select_npoints():
            yield n, target


def _file_of(node: H5Object) -> str:
    return os.fsdecode(h5py.h5f.get_name(node))


def _is_unlimited(space: H5Space) -> bool:
    with suppress(RuntimeError, ValueError):  # not a regular hyperslab
        _, _, counts, blocks = space.get_regular_hyperslab()
        return h5py.h5s.UNLIMITED in (*counts, *blocks)
    return False


def _bounds(space: H5Space) -> Box:
    corners = space.get_select_bounds() if space.shape else ((), ())
    return tuple(slice(first, last + 1) for first, last in zip(*corners, strict=True))


def _covers(source: H5Object, selection: H5Space, target: H5Object) -> bool:
    if selection.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(math.prod(source.shape) == target.get_select_npoints())
    stops = [span.stop for span in _bounds(selection)]
    return len(stops) == source.rank and all(map(int.__le__, stops, source.shape))
