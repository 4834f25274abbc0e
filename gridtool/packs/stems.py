"""Which files make one sample, going by their names alone."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Literal

GroupBy = Literal["suffix", "folder"]
Cut = Callable[[str], tuple[str, str]]  # a file's name into its stem and its suffix

_ROLES = {"image", "img", "rgb", "mask", "label", "annotation", "caption", "depth", "target", "input"}


def assign(keys: list[str], by: GroupBy | None, least_depth: int) -> tuple[list[tuple[str, str]], int | None]:
    """Each file's sample and part, and the depth of the folders that name the parts, if folders do."""
    paths = [key.split("/") for key in keys]
    depths = range(0 if by else least_depth, max(map(len, paths)) - 1) if by != "suffix" else ()
    ways = [(_merit(paths, at, cut, bool(by)), at, cut) for at in depths for cut in (_first_dot, _last_dot)]
    if ways := [way for way in ways if way[0]]:
        _, depth, cut = max(ways, key=lambda way: way[:2])
        found = [_without(path, depth, cut) for path in paths]
        crowded = {folder for (_, folder), count in Counter(it[:2] for it in found).items() if count > 1}
        return [
            (stem, f"{folder}.{suffix}" if folder and folder in crowded else folder or suffix)
            for stem, folder, suffix in found
        ], depth
    return [_without(path, len(path), _first_dot)[::2] for path in paths], None


def _first_dot(name: str) -> tuple[str, str]:
    """WebDataset's rule."""
    stem, _, suffix = name.partition(".")
    return stem, suffix.lower()


def _last_dot(name: str) -> tuple[str, str]:
    stem, dot, suffix = name.rpartition(".")
    return (stem, suffix.lower()) if dot else (name, "")


def _without(path: list[str], depth: int, cut: Cut) -> tuple[str, str, str]:
    """The path less its suffix and its folder at `depth`, and then those two."""
    folders, (stem, suffix) = path[:-1], cut(path[-1])
    folder = folders.pop(depth) if depth < len(folders) else ""
    return "/".join([*folders, stem]), folder, suffix


def _merit(paths: list[list[str]], depth: int, cut: Cut, is_asked: bool) -> tuple[int, ...]:
    """How well the folders at `depth` would do as parts. Empty if they are more like classes or splits."""
    pairs: Counter[tuple[str, str]] = Counter()
    suffixes: defaultdict[str, set[str]] = defaultdict(set)
    for path in paths:
        stem, folder, suffix = _without(path, depth, cut)
        if folder:
            pairs[stem, folder] += 1
            suffixes[folder].add(suffix)
    if not (joined := len(pairs) - len({stem for stem, _ in pairs})):
        return ()
    are_roles = sum(it.lower().removesuffix("s") in _ROLES for it in suffixes) > 1
    are_unlike = not set.intersection(*suffixes.values())
    # Folders that each hold whole samples, as `cats/1.jpg` with `cats/1.json`, only happen to share stems.
    has_samples = 2 * sum(count for count in pairs.values() if count > 1) >= pairs.total()
    if has_samples and not (is_asked or are_roles or (are_unlike and len(suffixes) == 2)):
        return ()
    return are_roles, are_unlike, joined
