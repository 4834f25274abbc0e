"""Libraries that only an extra installs."""

from importlib import import_module
from typing import Any

from gridtool.errors import GridtoolError

# Messages name the library itself: gridtool is not on PyPI, so asking pip for an extra of it would not do.
_DISTRIBUTIONS = {"PIL": "pillow"}


def require(module: str, purpose: str) -> Any:
    """Import `module`, or say what to install for `purpose`."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        package = module.partition(".")[0]
        library = _DISTRIBUTIONS.get(package, package)
        raise GridtoolError(f"{purpose} needs {library}; pip install {library}") from None
