"""The name of a loader's cache, which changes whenever the samples of its dataset and transform might."""

import dis
import logging
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash

from gridtool.errors import GridtoolError
from gridtool.grid.reading.session import Session
from gridtool.io.places import stamp
from gridtool.loader.probes import are_scalars, attributes_of, digest, probe
from gridtool.loader.samples import is_tensor
from gridtool.loader.source import Composite, SampleSource, is_ours
from gridtool.version import __version__

_MOST_DEPTH = 16
# Code that uses one of these names may depend on something that is not in the program.
_OUTSIDE = frozenset(
    {"open", "load", "loadtxt", "genfromtxt", "fromfile", "memmap", "imread", "File", "Dataset"}
    | {"environ", "getenv", "argv", "globals", "eval", "exec", "import_module", "__import__"}
    | {"read", "rows", "connect", "urlopen", "listdir", "glob"}
)
_OUTSIDE_PREFIXES = ("open_", "read_", "load_")
_LITERALS = (bool, int, float, complex, str, bytes, range, slice, type(None), type(...))
_PROBES = 64


def cache_namer(source: SampleSource, transform: object, cache_key: str | None) -> Callable[[], str]:
    """A function that gives the name for the samples as they are at that time."""
    dataset = _dataset_namer(source, cache_key)
    fixed = __version__, sys.version, np.__version__, cache_key
    return lambda: repr([fixed, len(source.dataset), dataset(), _identity("transform", transform, cache_key)])


def _dataset_namer(source: SampleSource, cache_key: str | None) -> Callable[[], object]:
    dataset = source.dataset
    if isinstance(dataset, Composite):
        columns = {name: _dataset_namer(it, cache_key) for name, it in dataset.sources.items()}
        return lambda: (dataset.kind, *dataset.layout, [(name, it()) for name, it in columns.items()])
    is_plain = isinstance(dataset, np.ndarray) and not dataset.dtype.hasobject
    if (is_plain and not np.ma.isMaskedArray(dataset)) or is_ours(dataset):
        return partial(_identity, "dataset", dataset, cache_key)
    if cache_key is None:
        raise _key_needed("dataset", f"a {type(dataset).__qualname__}")
    return _OwnDataset(dataset).name


class _OwnDataset:
    """Known by some of its samples, and by its attributes, which tell splits that differ in only a few."""

    def __init__(self, dataset: object) -> None:
        self._dataset = dataset
        self._volatile: set[str] = set()  # what reading changes: counters, generators, caches
        self._attributes: dict[str, str] = {}
        self._samples: dict[str, str] = {}

    def name(self) -> str:
        if (before := self._lasting_attributes()) != self._attributes:
            self._samples = probe(self._dataset, reads=2)
            after = self._lasting_attributes()
            self._volatile |= {path for path, _ in before.items() ^ after.items()}
            self._attributes = dict(before.items() & after.items())
        return digest([self._attributes, self._samples])

    def _lasting_attributes(self) -> dict[str, str]:
        return {path: it for path, it in _attributes(self._dataset, "", ()) if path not in self._volatile}


def _attributes(value: Any, path: str, owners: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    """A digest for each attribute, at any depth."""
    if id(value) in owners or len(owners) > _MOST_DEPTH:
        return
    owners = (*owners, id(value))
    fields = _fields(value)
    if type(value) in (list, tuple) and value and all(hasattr(it, "__len__") and _fields(it) for it in value):
        yield path, "datasets"
        fields = dict(enumerate(value))
    else:
        yield path, digest([type(value).__qualname__, _contents(value, bool(fields), owners)])
    for name, field in fields.items():
        yield from _attributes(field, f"{path}.{name}", owners)


def _is_described(value: object) -> bool:
    return isinstance(value, (np.ndarray, FunctionType, partial, ModuleType, type)) or is_ours(value)


def _fields(value: object) -> dict[Any, object]:
    is_whole = isinstance(value, PurePath | logging.Logger) or hasattr(type(value), "iloc")
    return {} if is_whole or _is_described(value) or is_tensor(value) else attributes_of(value)


def _contents(value: object, has_fields: bool, owners: tuple[int, ...]) -> object:
    def nested(item: object) -> object:
        if isinstance(item, str | int | float | PurePath | np.generic | None):
            return item
        return list(map(nested, item)) if type(item) is tuple else list(_attributes(item, "", owners))

    if is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.hasobject):
        return value
    if np.ma.isMaskedArray(value):
        return value.data, value.mask
    if isinstance(value, MethodType):
        return value.__name__, nested(value.__self__)
    if _is_described(value):
        return repr(_Describer().describe(value))
    if isinstance(value, Set):
        return sorted(digest(nested(it)) for it in value)
    if isinstance(value, dict):
        return list(map(nested, value.items()))
    if isinstance(value, list | tuple):
        return value if are_scalars(value) else list(map(nested, value))
    if not has_fields:
        with suppress(Exception):  # an open file or a lock says nothing of the samples
            return pickle.dumps(value)
    return None


def _identity(role: str, value: object, cache_key: str | None) -> object:
    """`cache_key` vouches only for what cannot be seen. A change in the rest still gives another name."""
    describer = _Describer()
    description = describer.describe(value)
    if describer.unknowns and cache_key is None:
        raise _key_needed(role, describer.unknowns[0])
    return description


def _key_needed(role: str, unknown: str) -> GridtoolError:
    return GridtoolError(
        f"cache_dir cannot tell when the {role} changes, since it involves {unknown};"
        ' pass cache_key="v1", and change that whenever the samples would change'
    )


class _Describer:
    def __init__(self) -> None:
        self.unknowns: list[str] = []
        self._seen: dict[int, object] = {}

    def unknown(self, words: str) -> str:
        self.unknowns.append(words)
        return words

    def describe(self, value: object) -> object:
        if type(value) in _LITERALS or isinstance(value, np.generic | np.dtype):
            return repr(value)
        if type(value) is tuple:
            return list(map(self.describe, value))
        if id(value) in self._seen:
            return f"again {list(self._seen).index(id(value))}"
        self._seen[id(value)] = value
        return type(value).__qualname__, self._contents(value)

    def _contents(self, value: Any) -> object:
        if type(value) in (list, dict):
            return self.describe(tuple(value.items() if isinstance(value, dict) else value))
        if type(value) in (set, frozenset):
            return sorted(repr(self.describe(it)) for it in value)
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return repr(value.dtype), value.shape, self._array(value)
        if isinstance(value, Path):
            return str(value), value.exists() and stamp(value)
        if isinstance(value, Session):
            return value.state()
        if isinstance(value, partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, ModuleType):
            return self._module(value.__name__)
        if isinstance(value, CodeType):
            return self._code(value)
        if name := _library_name(value):
            return self.unknown(f"a call of {value.__name__}") if _looks_outside(value.__name__) else name
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return self.describe((value.__self__, value.__func__))
        if is_ours(value):
            return self.describe(value.__reduce_ex__(4)[1:3])
        if isinstance(value, type):
            return self.unknown(f"the class {value.__name__}")
        # Its state is unknown, but names such as `split="train"` tell it from others of its class.
        fields = getattr(value, "__dict__", {})
        names = [(key, str(it)) for key, it in fields.items() if isinstance(it, str | Path)]
        return self.unknown(f"a {type(value).__qualname__}"), names, self.describe(fields.get("__wrapped__"))

    def _array(self, array: Any) -> object:
        root = array
        while isinstance(root.base, np.ndarray):
            root = root.base
        is_mapped = isinstance(root, np.memmap) and root.filename and root.mode == "r"
        if is_mapped and Path(root.filename).exists():
            start = root.offset + array.ctypes.data - root.ctypes.data
            # The path may by now name another file than the one that is mapped.
            probes = root.flat[:: root.size // _PROBES + 1].tobytes()
            return stamp(Path(root.filename)), start, array.strides, xxhash.xxh3_128_hexdigest(probes)
        return digest(array)

    def _function(self, function: FunctionType) -> object:
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        names = _arguments(function.__code__, "LOAD_GLOBAL", "LOAD_NAME") & function.__globals__.keys()
        used = tuple((name, function.__globals__[name]) for name in sorted(names))
        defaults = function.__defaults__, function.__kwdefaults__
        return self.describe((function.__code__, defaults, cells, used, vars(function)))

    def _code(self, code: CodeType) -> object:
        for name in filter(_looks_outside, code.co_names):
            self.unknown(f"a use of {name}")
        parts = code.co_code, code.co_consts, code.co_names, code.co_varnames, code.co_exceptiontable
        return list(map(self._module, sorted(_arguments(code, "IMPORT_NAME")))), self.describe(parts)

    def _module(self, name: str) -> str:
        return _library(name) or self.unknown(f"the module {name}")


def _looks_outside(name: str) -> bool:
    return name in _OUTSIDE or name.startswith(_OUTSIDE_PREFIXES)


def _arguments(code: CodeType, *operations: str) -> set[str]:
    """The names that these operations take, in the code and in the functions inside it."""
    inner = (_arguments(it, *operations) for it in code.co_consts if isinstance(it, CodeType))
    return {it.argval for it in dis.get_instructions(code) if it.opname in operations}.union(*inner)


def _library(module: str) -> str | None:
    """The name and version of a module that is part of Python or installed, and so is not being edited."""
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names or top == "gridtool":
        return module
    try:
        package = import_module(top)
    except (ImportError, ValueError):
        return None
    file = Path(getattr(package, "__file__", None) or "")
    is_installed = any(file.is_relative_to(sysconfig.get_path(it)) for it in ("purelib", "platlib"))
    return f"{module} {package.__version__}" if is_installed and hasattr(package, "__version__") else None


def _library_name(value: object) -> str | None:
    """For a function or class that a library exports. One that a library made on request has hidden state."""
    if isinstance(value, np.ufunc) and getattr(np, ufunc := value.__name__, None) is value:
        return ufunc
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if module and name and callable(value) and getattr(sys.modules.get(module), name, None) is value:
        return (library := _library(module)) and f"{library} {name}"
    return None
