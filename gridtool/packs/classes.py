"""Which classes a pack has: those that its source shows, or those of another split."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.packs.layout import NO_LABEL, Contents

_SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|dev|eval|test(ing)?)([-_ ]?(set|data|\d+))?", re.I)


def with_classes(contents: Contents, classes: list[str], source: object) -> Contents:
    """`contents`, numbered by `classes`."""
    used = {contents.classes[it] for it in set(contents.labels()) - {NO_LABEL}}
    if unknown := sorted(used - set(classes)):
        raise GridtoolError(
            f"{source} has classes that --classes-from lacks: {', '.join(unknown):.200}; "
            "give the first split a folder for each, even an empty one, and pack it again"
        )
    return replace(contents, classes=classes)


def splits_among(folders: Iterable[str]) -> list[str]:
    """One such name alone may be a class, as `train` is among vehicles."""
    splits = list(filter(_SPLIT.fullmatch, folders))
    return splits if len(splits) > 1 else []


def refuse_splits(classes: list[str], source: Path) -> None:
    if splits := splits_among(classes):
        raise GridtoolError(
            f"{source} holds {', '.join(splits):.200}, which look like splits; pack each alone, the later "
            f"ones with --classes-from the first pack. If they are classes, pass --classes-from {source}"
        )
