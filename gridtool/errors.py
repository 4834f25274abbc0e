"""The errors that gridtool raises on purpose."""


class GridtoolError(Exception):
    """Bad usage or input. The message names the file, the cause and the option that helps."""


class DamageError(GridtoolError):
    """Stored data is cut short, missing, or fails its checksum."""
