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
    from gridtool.formats.registry import register_format
    from gridtool.grid.reader import open_grid
    from gridtool.loader.loader import Loader
    from gridtool.packs.build import pack
    from gridtool.packs.reader import open_pack
    from gridtool.parity.protect import protect
    from gridtool.recipe.step import Option, Step
    from gridtool.recipe.steps import register_step
    from gridtool.text.indexing import index
    from gridtool.text.reader import open_text
    from gridtool.text.rows import rows
    from gridtool.upkeep.cache_upkeep import cache_prune, cache_status
    from gridtool.upkeep.cache_warm import cache_warm
    from gridtool.upkeep.info import info
    from gridtool.upkeep.verify import verify

__all__ = [
    "DamageError",
    "GridtoolError",
    "Loader",
    "Option",
    "Step",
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
    "register_format",
    "register_step",
    "rows",
    "sample",
    "tune",
    "verify",
]

# Each function loads on first use, so that `gridtool --help` waits for no NumPy or HDF5.
_HOMES = {
    "Loader": "loader.loader",
    "Option": "recipe.step",
    "Step": "recipe.step",
    "bench": "benchmark.run",
    "cache_plan": "benchmark.cache_plan",
    "cache_prune": "upkeep.cache_upkeep",
    "cache_status": "upkeep.cache_upkeep",
    "cache_warm": "upkeep.cache_warm",
    "convert": "conversion.run",
    "index": "text.indexing",
    "info": "upkeep.info",
    "open_grid": "grid.reader",
    "open_pack": "packs.reader",
    "open_text": "text.reader",
    "pack": "packs.build",
    "protect": "parity.protect",
    "register_step": "recipe.steps",
    "register_format": "formats.registry",
    "rows": "text.rows",
    "sample": "benchmark.sample",
    "tune": "benchmark.tuning.run",
    "verify": "upkeep.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gridtool' has no attribute {name!r}")
    return getattr(import_module(f"gridtool.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
