"""gridtool makes large datasets fast to read, and proves it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gridtool.errors import DamageError, GridtoolError
from gridtool.version import __version__ as __version__

if TYPE_CHECKING:
    from gridtool.benchmark.cache_plan import cache_plan as cache_plan
    from gridtool.benchmark.run import bench as bench
    from gridtool.benchmark.sample import sample as sample
    from gridtool.benchmark.tuning.run import tune as tune
    from gridtool.conversion.packing import pack as pack
    from gridtool.conversion.run import convert as convert
    from gridtool.formats.registry import register_format as register_format
    from gridtool.grid.reader import open_grid as open_grid
    from gridtool.indexing.run import index as index
    from gridtool.loader.loader import Loader as Loader
    from gridtool.loader.mixing import mix as mix
    from gridtool.loader.splitting import split as split
    from gridtool.packs.reader import open_pack as open_pack
    from gridtool.parity.protect import protect as protect
    from gridtool.plotting.run import plot as plot
    from gridtool.recipe.option import Option as Option
    from gridtool.recipe.step import Step as Step
    from gridtool.recipe.step import register_step as register_step
    from gridtool.text.reader import open_text as open_text
    from gridtool.text.rows import rows as rows
    from gridtool.upkeep.cache_upkeep import cache_prune as cache_prune
    from gridtool.upkeep.cache_upkeep import cache_status as cache_status
    from gridtool.upkeep.cache_warm import cache_warm as cache_warm
    from gridtool.upkeep.info import info as info
    from gridtool.upkeep.verify import verify as verify

# Each function loads on first use, so that `gridtool --help` waits for no NumPy or HDF5.
_HOMES = {
    "Loader": "loader.loader",
    "Option": "recipe.option",
    "Step": "recipe.step",
    "bench": "benchmark.run",
    "cache_plan": "benchmark.cache_plan",
    "cache_prune": "upkeep.cache_upkeep",
    "cache_status": "upkeep.cache_upkeep",
    "cache_warm": "upkeep.cache_warm",
    "convert": "conversion.run",
    "index": "indexing.run",
    "info": "upkeep.info",
    "mix": "loader.mixing",
    "open_grid": "grid.reader",
    "open_pack": "packs.reader",
    "open_text": "text.reader",
    "pack": "conversion.packing",
    "plot": "plotting.run",
    "protect": "parity.protect",
    "register_step": "recipe.step",
    "register_format": "formats.registry",
    "rows": "text.rows",
    "sample": "benchmark.sample",
    "split": "loader.splitting",
    "tune": "benchmark.tuning.run",
    "verify": "upkeep.verify",
}
__all__ = ["DamageError", "GridtoolError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gridtool' has no attribute {name!r}")
    return getattr(import_module(f"gridtool.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
