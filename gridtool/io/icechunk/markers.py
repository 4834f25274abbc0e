"""What tells an Icechunk repository from any other folder."""

from gridtool.io.source import Location

FIRST_SNAPSHOT = "1CECHNKREP0F1RSTCMT0"  # the empty one that every history starts with
# The second is the main branch as version 1 keeps it.
MARKERS = (f"snapshots/{FIRST_SNAPSHOT}", "refs/branch.main/ref.json")


def is_repository(where: Location) -> bool:
    return any((where / key).is_file() for key in MARKERS)
