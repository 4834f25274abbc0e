"""What other tools have done to the metadata of one of our stores."""

import os
import posixpath
from contextlib import suppress

from gridtool.formats.zarr import MARKERS
from gridtool.io.hashing import digest
from gridtool.store.manifest import Manifest


def edited_metadata(manifest: Manifest) -> list[str]:
    """The metadata objects that have changed since gridtool wrote them, so the manifest may be outdated."""
    unsettled = manifest.unsettled
    written = {key: it for key, it in manifest.metadata.items() if key not in unsettled}
    texts = zip(written, manifest.folder.read_all(written), strict=True)
    edited = [key for key, text in texts if text is not None and digest(text) != written[key]]
    return edited + (_added_metadata(manifest) if written and manifest.folder.local_path else [])


def _added_metadata(manifest: Manifest) -> list[str]:
    """zarr-python adds an array or a group without touching the metadata of those that are there."""
    nodes = {posixpath.dirname(key) for key in manifest.metadata}
    root, added = manifest.folder.path, []
    for group in sorted(set(map(posixpath.dirname, nodes))):
        with suppress(FileNotFoundError, NotADirectoryError):
            others = {posixpath.join(group, name) for name in os.listdir(root / group)} - nodes
            keys = (f"{it}/{marker}" for it in sorted(others) for marker in MARKERS)
            added += [key for key in keys if os.path.exists(f"{root}/{key}")]
    return added
