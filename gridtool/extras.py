"""Libraries that only an extra installs."""

from importlib import import_module
from typing import Any

from gridtool.errors import GridtoolError


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say which extra `purpose` needs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise GridtoolError(f"{purpose} needs {error.name}; pip install 'gridtool[{extra}]'") from None
