"""Other packages add formats and recipe steps through the entry point group `gridtool.plugins`."""

from functools import cache

from gridtool.errors import GridtoolError


@cache
def load_plugins() -> None:
    """Import each entry point's module, which registers what it has. The search takes about 30 ms."""
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group="gridtool.plugins"), key=lambda it: it.name):
        try:
            entry.load()
        except Exception as error:
            raise GridtoolError(
                f"the plugin {entry.name} does not load ({error}); mend or uninstall it"
            ) from error
