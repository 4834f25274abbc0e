"""Which files make one sample, going by their names alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Literal

from gridtool.packs.classes import splits_among

GroupBy = Literal["suffix", "folder"]
Cut = Callable[[str], tuple[str, str]]  # a file's name into its stem and its suffix
File = tuple[list[str], str, str]  # its folders, its stem and its suffix

_ROLE = "(?:image|img|rgb|mask|label|annotation|caption|depth|target|input|seg|segmentation|gt)s?"
_IS_ROLE, _ENDS_IN_ROLE = re.compile(_ROLE, re.I), re.compile(f"(.+)[_-]({_ROLE})", re.I)


def assign(keys: list[str], by: GroupBy | None, least_depth: int) -> tuple[list[tuple[str, str]], int | None]:
    """Each file's sample and part, and the depth of the folders that name the parts, if folders do."""
    cuts = [_files(keys, _first_dot)]
    if any(suffix.count(".") for _, _, suffix in cuts[0]):
        cuts.append(_files(keys, _last_dot))
    depths = range(0 if by else least_depth, max(key.count("/") for key in keys)) if by != "suffix" else ()
    ways = [(_merit(files, at, bool(by)), at, files) for at in depths for files in cuts]
    if ways := [way for way in ways if way[0]]:
        _, depth, files = max(ways, key=lambda way: way[:2])
        found = [_without(file, depth) for file in files]
        crowded = {folder for (_, folder), count in Counter(it[:2] for it in found).items() if count > 1}
        return [
            (stem, f"{folder}.{suffix}" if folder and folder in crowded else folder or suffix)
            for stem, folder, suffix in found
        ], depth
    places = [[("/".join([*folders, stem]), suffix) for folders, stem, suffix in files] for files in cuts]
    return next(filter(_is_regular, places), places[0]), None


def _first_dot(name: str) -> tuple[str, str]:
    """WebDataset's rule."""
    stem, _, suffix = name.partition(".")
    return stem, suffix.lower()


def _last_dot(name: str) -> tuple[str, str]:
    stem, dot, suffix = name.rpartition(".")
    return (stem, suffix.lower()) if dot else (name, "")


def _files(keys: list[str], cut: Cut) -> list[File]:
    """`1_mask.png` counts as `1.mask.png` where that is the set's custom, and not one name's accident."""
    files = [(path[:-1], *cut(path[-1])) for path in (key.split("/") for key in keys)]
    stems = {stem for _, stem, _ in files}
    ends = {stem: match.groups() for stem in stems if (match := _ENDS_IN_ROLE.fullmatch(stem))}
    sharers = Counter(ends[stem][0] if stem in ends else stem for stem in stems)
    if 3 * sum(sharers[base] > 1 for base, _ in ends.values()) < len(stems):
        return files
    return [
        (folders, ends[stem][0], f"{ends[stem][1].lower()}.{suffix}")
        if stem in ends
        else (folders, stem, suffix)
        for folders, stem, suffix in files
    ]


def _is_regular(places: list[tuple[str, str]]) -> bool:
    """Whether these make several samples of several files, with most of the parts in each."""
    samples, parts = (len(set(it)) for it in zip(*places, strict=True))
    return 1 < samples < len(places) and samples * parts < 2 * len(places)


def _without(file: File, depth: int) -> tuple[str, str, str]:
    """The path less its suffix and its folder at `depth`, and then those two."""
    folders, stem, suffix = file
    return (
        "/".join([*folders[:depth], *folders[depth + 1 :], stem]),
        "".join(folders[depth : depth + 1]),
        suffix,
    )


def _merit(files: list[File], depth: int, is_asked: bool) -> tuple[int, ...]:
    """How well the folders at `depth` would do as parts. Empty if they are more like classes or splits."""
    pairs: Counter[tuple[str, str]] = Counter()
    suffixes: defaultdict[str, set[str]] = defaultdict(set)
    for file in files:
        stem, folder, suffix = _without(file, depth)
        if folder:
            pairs[stem, folder] += 1
            suffixes[folder].add(suffix)
    joined = len(pairs) - len({stem for stem, _ in pairs})
    if not joined or (splits_among(suffixes) and not is_asked):
        return ()
    are_roles = len(list(filter(_IS_ROLE.fullmatch, suffixes))) > 1
    are_unlike = not set.intersection(*suffixes.values())
    # Folders that hold whole samples, as `cats/1.jpg` with `cats/1.json`, only happen to share stems.
    together = sum(count for count in pairs.values() if count > 1)
    has_samples = len(suffixes) > 2 and 2 * together >= pairs.total() if are_unlike else together > 0
    return () if has_samples and not (is_asked or are_roles) else (are_roles, are_unlike, joined)
