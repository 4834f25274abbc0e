"""From what `pack` was given to the listing of its records."""

from pathlib import Path
from typing import Any

from gridtool.packs.archives import ArchiveListing
from gridtool.packs.groups import GroupListing
from gridtool.packs.layout import Size
from gridtool.packs.listing import FolderListing, Listing
from gridtool.store.content import PackChoices


def list_sources(
    paths: list[Path], resize: Size | None, choices: PackChoices, scratch: Path, workers: int | None
) -> Listing[Any]:
    """`paths` are one folder, or any number of archives."""
    size = None if choices.group else resize
    files: Listing[Any]
    if len(paths) == 1 and not paths[0].is_file():
        files = FolderListing(paths[0], size, choices.follow_links)
    else:
        files = ArchiveListing(paths, size, scratch, workers)
    return GroupListing(files, choices.group_by, resize, workers) if choices.group else files
