"""A name for a dataset and a transform that changes whenever their samples might, for the disk cache."""

import dis
import sys
import sysconfig
from functools import partial
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash

from gridtool.errors import GridtoolError
from gridtool.grid.reading.session import Session
from gridtool.io.places import stamp
from gridtool.loader.probes import digest
from gridtool.loader.source import is_ours
from gridtool.version import __version__

# Code that uses one of these names may depend on something that is not in the program.
_OUTSIDE = frozenset(
    {"open", "load", "loadtxt", "genfromtxt", "fromfile", "memmap", "imread", "File", "Dataset"}
    | {"environ", "getenv", "argv", "globals", "eval", "exec", "import_module", "__import__"}
    | {"read", "rows", "connect", "urlopen", "listdir", "glob"}
)
_OUTSIDE_PREFIXES = ("open_", "read_", "load_")
_PROBES = 64


def identity(dataset: object, transform: object, cache_key: str | None) -> str:
    """`cache_key` vouches only for what cannot be seen. A change in the rest still gives another name."""
    parts: list[object] = [__version__, sys.version, np.__version__, cache_key]
    for role, value in (("dataset", dataset), ("transform", transform)):
        describer = _Describer()
        parts.append(describer.describe(value))
        if describer.unknowns and cache_key is None:
            raise key_needed(role, describer.unknowns[0])
    return repr(parts)


def key_needed(role: str, unknown: str) -> GridtoolError:
    return GridtoolError(
        f"cache_dir cannot tell when the {role} changes, since it involves {unknown};"
        ' pass cache_key="v1", and change that whenever the samples would change'
    )


def describe(value: object) -> object:
    """All that can be seen of a value."""
    return _Describer().describe(value)


class _Describer:
    def __init__(self) -> None:
        self.unknowns: list[str] = []
        self._seen: dict[int, object] = {}

    def unknown(self, words: str) -> str:
        self.unknowns.append(words)
        return words

    def instance(self, value: object) -> object:
        """Its state is unknown, but names such as `split="train"` tell it from others of its class."""
        fields = getattr(value, "__dict__", {}).items()
        names = [(key, str(it)) for key, it in fields if isinstance(it, str | Path)]
        return self.unknown(f"a {type(value).__qualname__}"), names

    def describe(self, value: object) -> object:
        if isinstance(value, np.generic | np.dtype) or value is None or value is ...:
            return repr(value)
        if type(value) in (bool, int, float, complex, str, bytes, range, slice):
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
            return _library(value.__name__) or self.unknown(f"the module {value.__name__}")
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
        return self.instance(value), self.describe(getattr(value, "__dict__", {}).get("__wrapped__"))

    def _array(self, array: Any) -> object:
        root = array
        while isinstance(root.base, np.ndarray):
            root = root.base
        if (
            isinstance(root, np.memmap)
            and root.filename
            and root.mode == "r"
            and Path(root.filename).exists()
        ):
            start = root.offset + array.ctypes.data - root.ctypes.data
            # The path may by now name another file than the one that is mapped.
            probes = root.flat[:: root.size // _PROBES + 1].tobytes()
            return stamp(Path(root.filename)), start, array.strides, xxhash.xxh3_128_hexdigest(probes)
        return digest(array)

    def _function(self, function: FunctionType) -> object:
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        names = sorted(
            _arguments(function.__code__, "LOAD_GLOBAL", "LOAD_NAME") & function.__globals__.keys()
        )
        used = tuple((name, function.__globals__[name]) for name in names)
        defaults = function.__defaults__, function.__kwdefaults__
        return self.describe((function.__code__, defaults, cells, used, vars(function)))

    def _code(self, code: CodeType) -> object:
        for name in filter(_looks_outside, code.co_names):
            self.unknown(f"a use of {name}")
        imports = [
            _library(it) or self.unknown(f"the module {it}") for it in sorted(_arguments(code, "IMPORT_NAME"))
        ]
        return imports, self.describe(
            (code.co_code, code.co_consts, code.co_names, code.co_varnames, code.co_exceptiontable)
        )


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
