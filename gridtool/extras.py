"""Libraries that only an extra installs."""

from importlib import import_module
from typing import Any

from gridtool.errors import GridtoolError

# Messages list the libraries: gridtool is not on PyPI, so asking pip for an extra of it would not do.
EXTRAS = {
    "cloud": ["boto3", "obstore"],
    "cluster": ["distributed"],
    "grib": ["eccodes"],
    "icechunk": ["icechunk"],
    "images": ["cykooz-resizer", "imagecodecs", "pillow", "pydicom", "simplejpeg"],
    "parity": ["pyeclib"],
    "plot": ["matplotlib"],
}
_DISTRIBUTIONS = {"PIL": "pillow"}


def require(module: str, purpose: str) -> Any:
    """Import `module`, or say what to install for `purpose`."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise GridtoolError(f"{purpose} needs {how_to_get(module)}") from None


def how_to_get(module: str) -> str:
    """The extra that has `module`, and a command that works however gridtool was installed."""
    package = module.partition(".")[0]
    library = _DISTRIBUTIONS.get(package, package)
    extra = next(name for name, libraries in EXTRAS.items() if library in libraries)
    return f"the extra '{extra}'; pip install {' '.join(EXTRAS[extra])}"
