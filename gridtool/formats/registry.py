"""Every format that gridtool knows: its own, and then those of other packages."""

from collections.abc import Iterator

from gridtool.errors import GridtoolError
from gridtool.formats.builtin import BUILT_IN
from gridtool.formats.format import Format, GridFormat
from gridtool.plugins import load_plugins

_registered = {it.name: it for it in BUILT_IN}


def register_format(format: Format) -> None:
    """Make a format known to every function of gridtool, in this process."""
    if type(_registered.setdefault(format.name, format)) is not type(format):
        raise GridtoolError(f"there is a format named {format.name} already")


def formats() -> Iterator[Format]:
    """Looking for installed packages is slow, so it waits until a caller has passed over all the others."""
    known = dict(_registered)
    yield from known.values()
    load_plugins()
    yield from [it for name, it in _registered.items() if name not in known]


def writable_formats() -> Iterator[GridFormat]:
    return (it for it in formats() if isinstance(it, GridFormat) and it.codecs)


def format_named(name: str) -> Format:
    if found := next((it for it in formats() if it.name == name), None):
        return found
    raise GridtoolError(f"the format {name[:80]!r} is unknown; install the package that adds it")


def grid_format(name: str) -> GridFormat:
    if isinstance(format := format_named(name), GridFormat):
        return format
    raise GridtoolError(f"{format.title} is not a grid")


def is_flat(name: str) -> bool:
    return not grid_format(name).is_chunked
