"""`cache status` and `cache prune`: what the disk tier holds, and making it hold less."""

import math
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gridtool.cache.disk_tier import CacheDir, cached_files, label_of, prune, source_folders, tier_root
from gridtool.errors import GridtoolError
from gridtool.sizes import parse_size

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass(frozen=True)
class CachedDataset:
    name: str | None
    folder: str
    entries: int
    nbytes: int
    last_used: str


@dataclass(frozen=True)
class CacheStatus:
    cache_dir: str
    nbytes: int
    datasets: list[CachedDataset]  # the largest first


@dataclass(frozen=True)
class Pruned:
    cache_dir: str
    removed_entries: int
    removed_bytes: int
    kept_bytes: int


def cache_status(*, cache_dir: CacheDir = True) -> CacheStatus:
    """The disk tier's use by dataset. Each state of a source that has changed counts as one."""
    root, datasets = _root(cache_dir), []
    for folder in source_folders(root) if root.exists() else ():
        if files := list(cached_files(folder)):
            last_used = datetime.fromtimestamp(int(max(files).used_at), UTC).isoformat()
            nbytes = sum(file.nbytes for file in files)
            datasets.append(CachedDataset(label_of(folder), folder.name, len(files), nbytes, last_used))
    datasets.sort(key=lambda it: -it.nbytes)
    return CacheStatus(str(root), sum(it.nbytes for it in datasets), datasets)


def cache_prune(
    *,
    cache_dir: CacheDir = True,
    older_than: str | timedelta | None = None,
    max_size: int | str | None = None,
) -> Pruned:
    """Remove the copies unused for `older_than`, then those used longest ago until `max_size` are left."""
    if older_than is None and max_size is None:
        raise GridtoolError("give --older-than or --max-size; --max-size 0 empties the cache")
    root = _root(cache_dir)
    most_bytes = math.inf if max_size is None else parse_size(max_size)
    used_since = -math.inf if older_than is None else time.time() - _seconds(older_than)
    removed = prune(root, most_bytes, used_since) if root.exists() else []
    kept_bytes = cache_status(cache_dir=cache_dir).nbytes
    return Pruned(str(root), len(removed), sum(file.nbytes for file in removed), kept_bytes)


def _root(cache_dir: CacheDir) -> Path:
    """The default folder does not exist until it is first used."""
    root = tier_root(cache_dir)
    if cache_dir is not True and not root.is_dir():
        raise GridtoolError(f"--cache-dir {cache_dir}: no such folder")
    return root


def _seconds(age: str | timedelta) -> float:
    if isinstance(age, timedelta):
        return age.total_seconds()
    if not (match := re.fullmatch(r"(\d+\.?\d*) *([smhdw])", str(age).strip())):
        raise GridtoolError(f"--older-than {age}: write it like 30d; the units are s, m, h, d and w")
    return float(match[1]) * _UNIT_SECONDS[match[2]]
