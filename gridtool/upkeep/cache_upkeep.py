"""`cache status` and `cache prune`: what the cache folder holds, and making it hold less."""

import math
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from gridtool.cache.disk_tier import CacheDir, cached_files, label_of, prune, source_folders, tier_root
from gridtool.cache.folder import BESIDE_TIER, INDEXES, UPLOADS, CachedFile, Section
from gridtool.errors import DamageError, GridtoolError
from gridtool.io.scratch import cache_folder
from gridtool.sizes import parse_size
from gridtool.store.staging import JOURNAL

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass(frozen=True)
class CachedSection:
    name: str | None  # only a dataset may have none
    entries: int
    nbytes: int
    last_used: str


@dataclass(frozen=True)
class CachedDataset(CachedSection):
    folder: str


@dataclass(frozen=True)
class CacheStatus:
    cache_dir: str  # the tier's
    folder: str  # all that `nbytes` counts: the user's cache folder, or the `cache_dir` that was given
    nbytes: int
    datasets: list[CachedDataset]  # the largest first
    others: list[CachedSection]


@dataclass(frozen=True)
class Pruned:
    cache_dir: str
    folder: str
    removed_entries: int
    removed_bytes: int
    kept_bytes: int
    notes: list[str]


def cache_status(*, cache_dir: CacheDir = True) -> CacheStatus:
    """The disk tier's use by dataset and, unless `cache_dir` is given, the rest of the cache folder by kind.

    Each state of a source that has changed counts as one dataset.
    """
    root = _root(cache_dir)
    datasets = [
        CachedDataset(label_of(folder), *_summary(files), folder.name)
        for folder in source_folders(root)
        if (files := list(cached_files(folder)))
    ]
    datasets.sort(key=lambda it: -it.nbytes)
    others = [
        CachedSection(it.name, *_summary(files)) for it in _sections(cache_dir) if (files := [*it.entries()])
    ]
    nbytes = sum(it.nbytes for it in (*datasets, *others))
    folder = cache_folder() if cache_dir is True else root
    return CacheStatus(str(root), str(folder), nbytes, datasets, others)


def cache_prune(
    *,
    cache_dir: CacheDir = True,
    older_than: str | timedelta | None = None,
    max_size: int | str | None = None,
    force: bool = False,
) -> Pruned:
    """Remove what has gone unused for `older_than`, then what was used longest ago until `max_size` is left.

    Unfinished uploads and indexes that remember options go only with `force`. What a job is writing stays.
    """
    if older_than is None and max_size is None:
        raise GridtoolError("give --older-than or --max-size; --max-size 0 empties the cache")
    root = _root(cache_dir)
    most_bytes = math.inf if max_size is None else parse_size(max_size)
    used_since = -math.inf if older_than is None else time.time() - _seconds(older_than)
    notes = []

    def is_needed(section: Section, path: Path) -> bool:
        if loss := not force and _loss(section, path):
            notes.append(f"kept {path}, which {loss}; --force removes it")
        return bool(loss)

    others = {
        entry: partial(section.remove, Path(entry.path), partial(is_needed, section))
        for section in _sections(cache_dir)
        for entry in section.entries()
    }
    removed, left = prune(root, most_bytes, used_since, others), cache_status(cache_dir=cache_dir)
    return Pruned(str(root), left.folder, len(removed), sum(it.nbytes for it in removed), left.nbytes, notes)


def _sections(cache_dir: CacheDir) -> tuple[Section, ...]:
    return BESIDE_TIER if cache_dir is True else ()


def _summary(files: list[CachedFile]) -> tuple[int, int, str]:
    last_used = datetime.fromtimestamp(int(max(files).used_at), UTC).isoformat()
    return len(files), sum(file.nbytes for file in files), last_used


def _loss(section: Section, path: Path) -> str | None:
    """What an entry holds that would not come back by itself."""
    if section is UPLOADS and (path / JOURNAL).exists():
        return "lets an unfinished upload resume"
    if section is INDEXES and not path.name.startswith("."):
        from gridtool.text.gidx import TextIndex

        try:
            return "remembers the options of `gridtool index`" if TextIndex(path).header.remembered else None
        except DamageError:
            return None
        except GridtoolError:
            return "a newer gridtool wrote"
    return None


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
