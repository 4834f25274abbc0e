"""What a caller says about reading tables. Nothing heavy loads here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from gridtool.io.paths import PathLike

if TYPE_CHECKING:
    from gridtool.text.dialect import Options

ROW = "row"
Fill = int | float | str  # a number, a label or an ISO date
# Whether to fill missing cells, or with what, by column, where another split has decided that.
Filling = bool | Mapping[str, Fill]


@dataclass(frozen=True)
class Reading:
    """The options that decide the values."""

    dialect: "Options" = field(default_factory=dict)
    missing: Sequence[str] = ()
    decimal: str | None = None
    fill_missing: Filling = False
    labels: Mapping[str, list[str]] | None = None  # of another split, by the name of their variable


class Choice(Struct, frozen=True):
    """Columns, by their variables' names."""

    wanted: Sequence[str]  # the others are not typed, so their cells cannot stop a conversion
    text: Sequence[str] = ()
    single: Sequence[str] = ()  # wanted only as float32, which halves what has to wait
    stacked: Sequence[str] = ()  # if there are any, a doubt about another column makes it text
    named: Sequence[str] = ()  # those of them that are stacked by name, and not by a glob


class Room(Struct, frozen=True):
    """What parsing may use. It has no effect on the values."""

    folder: Path | None = None  # for what does not fit in memory; by default the user's cache folder
    cap_bytes: int | None = None
    index_dir: PathLike | None = None
