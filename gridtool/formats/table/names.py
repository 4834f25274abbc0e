"""From a table's header to names that are distinct and safe in every layout and file system."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count

from gridtool.store.manifest import MANIFEST

# The stores' own files, and the statistics that a stack would put in their place.
_RESERVED = (
    MANIFEST,
    "zarr.json",
    *(f"channel_{it}" for it in ("mean", "std", "missing", "min", "max", "diff_std")),
)
# File systems allow 255 bytes, which must hold `_labels` and `.npy` too.
_LONGEST_BYTES = 200


def variable_names(header: Sequence[str]) -> list[str]:
    """A name that is fine as it is never gives way to one that had to change."""
    taken = set(_RESERVED)
    safe = [_safe(title) or f"column_{number}" for number, title in enumerate(header, 1)]
    names = dict.fromkeys(range(len(header)), "")
    for at in names:
        if safe[at] == header[at].strip() and safe[at].casefold() not in taken:
            names[at] = _claim(safe[at], taken)
    return [name or _claim(safe[at], taken) for at, name in names.items()]


def label_names(coded: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """An attribute points to the labels, and CF splits such attributes at spaces."""
    taken = {name.casefold() for name in names}
    return {name: _claim("_".join([*name.split(), "labels"]), taken) for name in coded}


def _safe(title: str) -> str:
    name = unicodedata.normalize("NFC", " ".join(title.split()))
    name = "".join(it if it.isprintable() and it not in "/\\" else "_" for it in name)
    # NetCDF wants a letter, a digit or `_` first, and Zarr keeps `__` to itself.
    name = re.sub(r"^[._]+", "_", name if re.match(r"[\w.]|$", name) else f"_{name}")
    return name.encode()[:_LONGEST_BYTES].decode(errors="ignore").strip()


def _claim(name: str, taken: set[str]) -> str:
    candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
    free = next(it for it in candidates if it.casefold() not in taken)
    taken.add(free.casefold())
    return free
