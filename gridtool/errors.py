"""The errors that gridtool raises on purpose."""


class GridtoolError(Exception):
    """Bad usage or input. The message names the file, the cause and the option that helps."""


class UnreachableError(GridtoolError):
    """An object store or a cluster did not do as it was asked. Trying again later may work."""


class RefusedError(UnreachableError):
    """An object store denied access."""

    is_for_listing = False  # whether it said that only the right to list is missing


class HiddenError(RefusedError):
    """An object is refused or absent, and without the right to list there is no telling which."""


class AbsentError(GridtoolError):
    """A web server says that there is no such file."""


class OccupiedError(GridtoolError):
    """A destination holds something else, and is left as it is."""


class ChangedError(GridtoolError):
    """A file is no longer what was opened or indexed."""


class DamageError(GridtoolError):
    """Stored data is cut short, missing, or fails its checksum."""
