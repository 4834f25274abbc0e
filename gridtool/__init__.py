"""gridtool makes large datasets fast to read, and proves it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gridtool.errors import DamageError, GridtoolError
from gridtool.version import __version__ as __version__

if TYPE_CHECKING:
    from gridtool.benchmark.cache_plan import cache_plan
    from gridtool.benchmark.run import bench
    from gridtool.benchmark.sample import sample
    from gridtool.benchmark.tuning.run import tune
    from gridtool.conversion.run import convert
    from gridtool.grid.reader import open_grid
    from gridtool.loader.loader import Loader
    from gridtool.manage.cache_upkeep import cache_prune, cache_status
    from gridtool.manage.cache_warm import cache_warm
    from gridtool.manage.info import info
    from gridtool.manage.protect import protect
    from gridtool.manage.verify import verify
    from gridtool.packs.build import pack
    from gridtool.packs.reader import open_pack
    from gridtool.text.indexing import index
    from gridtool.text.reader import open_text
    from gridtool.text.rows import rows

__all__ = [
    "DamageError",
    "GridtoolError",
    "Loader",
    "bench",
    "cache_plan",
    "cache_prune",
    "cache_status",
    "cache_warm",
    "convert",
    "index",
    "info",
    "open_grid",
    "open_pack",
    "open_text",
    "pack",
    "protect",
    "rows",
    "sample",
    "tune",
    "verify",
]

# Each function loads on first use, so that `gridtool --help` waits for no NumPy or HDF5.
_HOMES = {
    "Loader": "loader.loader",
    "bench": "benchmark.run",
    "cache_plan": "benchmark.cache_plan",
    "cache_prune": "manage.cache_upkeep",
    "cache_status": "manage.cache_upkeep",
    "cache_warm": "manage.cache_warm",
    "convert": "conversion.run",
    "index": "text.indexing",
    "info": "manage.info",
    "open_grid": "grid.reader",
    "open_pack": "packs.reader",
    "open_text": "text.reader",
    "pack": "packs.build",
    "protect": "manage.protect",
    "rows": "text.rows",
    "sample": "benchmark.sample",
    "tune": "benchmark.tuning.run",
    "verify": "manage.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gridtool' has no attribute {name!r}")
    return getattr(import_module(f"gridtool.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
