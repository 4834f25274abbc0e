"""The options that decide which values a conversion stores. A store keeps them for `verify --against`."""

import operator
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from gridtool import options
from gridtool.errors import DamageError, GridtoolError
from gridtool.options import Names, Pairs
from gridtool.store.forms import COUNT, FLAG, some_of
from gridtool.store.manifest import MANIFEST, Manifest
from gridtool.text.dialect import STORED_OPTIONS, TableOptions

# The options that compute new values from the stored ones.
DERIVING = ("accumulate", "scale", "keepbits")
_STACK_DTYPES = ("float32", "float64")
_STORED = {
    **{name: [str] for name in ("vars", "drop", "stack", "missing", "text")},
    **{name: {...: str} for name in ("rename", "sel", "isel")},
    **dict.fromkeys(["concat_dim", "overlap", "decimal"], str),
    **dict.fromkeys(["unpack", "fill_missing"], FLAG),
    "accumulate": {...: COUNT[1:]},
    "scale": {...: float},
    "keepbits": COUNT,
    "stack_dtype": _STACK_DTYPES,
    "dialect": STORED_OPTIONS,
}


@dataclass(frozen=True)
class Recipe:
    vars: list[str] = field(default_factory=list)
    drop: list[str] = field(default_factory=list)
    rename: dict[str, str] = field(default_factory=dict)
    concat_dim: str | None = None
    overlap: str = "error"
    accumulate: dict[str, int] = field(default_factory=dict)
    scale: dict[str, float] = field(default_factory=dict)
    sel: dict[str, str] = field(default_factory=dict)
    isel: dict[str, str] = field(default_factory=dict)
    stack: list[str] = field(default_factory=list)
    stack_dtype: str = "float32"
    unpack: bool = False
    keepbits: int | None = None
    # For tables.
    missing: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    fill_missing: bool = False
    decimal: str | None = None
    dialect: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(
        cls,
        vars: Names = None,
        drop: Names = None,
        rename: Pairs = None,
        sel: Pairs = None,
        isel: Pairs = None,
        accumulate: Pairs = None,
        scale: Pairs = None,
        stack: Names = None,
        missing: Names = None,
        text: Names = None,
        stack_dtype: DTypeLike | None = None,
        **plain: Any,
    ) -> Self:
        dialect = {
            name: value
            for name in TableOptions.__annotations__
            if (value := plain.pop(name, None)) is not None
        }
        known = [it.name for it in fields(cls) if it.name != "dialect"]
        if unknown := [name for name in plain if name not in known]:
            raise TypeError(
                f"{unknown[0]!r} is not an option; those for choosing values are {', '.join(known)}"
            )
        if plain.get("keepbits") is not None:
            plain["keepbits"] = operator.index(plain["keepbits"])
        if plain.get("decimal") not in (None, ".", ","):
            raise GridtoolError(f"--decimal {plain['decimal']}: give a point or a comma")
        return cls(
            vars=options.names(vars),
            drop=options.names(drop),
            rename=options.pairs("--rename", rename, _new_name, "valid_time=time"),
            sel=options.pairs("--sel", sel, _labels_text, "level=500,850 or time=2020-01..2020-06"),
            isel=options.pairs("--isel", isel, _positions_text, "time=0:96:6"),
            accumulate=options.pairs("--accumulate", accumulate, _steps, "tp=6"),
            scale=options.pairs("--scale", scale, _factor, "tp=1000"),
            stack=options.names(stack),
            stack_dtype=_stack_dtype(stack_dtype, bool(stack)),
            # A token may hold a comma, so these are not split.
            missing=[
                str(it) for it in ([missing] if isinstance(missing, str | int | float) else missing or ())
            ],
            text=options.names(text),
            dialect=dialect,
            **plain,
        )

    @property
    def reads_tables(self) -> bool:
        return any((self.missing, self.text, self.fill_missing, self.decimal, self.dialect))

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON."""
        defaults = asdict(Recipe())
        return {key: value for key, value in asdict(self).items() if value != defaults[key]}


def stored_options(manifest: Manifest) -> dict[str, Any]:
    """What `Recipe.given` gave when the store was written."""
    if not some_of(_STORED)(manifest.grid.recipe):
        raise DamageError(f"{manifest.folder.name}/{MANIFEST} is damaged: its recipe is not one")
    return dict(manifest.grid.recipe)


def _stack_dtype(given: DTypeLike | None, is_stacked: bool) -> str:
    if given is None:
        return Recipe.stack_dtype
    name = given if isinstance(given, str) else np.dtype(given).name
    if name not in _STACK_DTYPES:
        raise GridtoolError(f"--stack-dtype {name}: choose float32 or float64")
    if not is_stacked:
        raise GridtoolError("--stack-dtype is the type of a stack; pass --stack too")
    return name


def _new_name(name: str) -> str:
    if not name or "/" in name or "," in name:
        raise ValueError(name)
    return name


def _steps(value: Any) -> int:
    if (steps := int(str(value))) < 1:
        raise ValueError(value)
    return steps


def _factor(value: Any) -> float:
    if not 0 < abs(factor := float(value)) < float("inf"):
        raise ValueError(value)
    return factor


def _labels_text(value: Any) -> str:
    """A slice, a list or one label, as the command line spells it."""
    if isinstance(value, slice):
        if value.step is not None:
            raise ValueError(value)
        return "..".join("" if end is None else str(end) for end in (value.start, value.stop))
    return (
        ",".join(map(str, value))
        if isinstance(value, Iterable) and not isinstance(value, str)
        else str(value)
    )


def _positions_text(value: Any) -> str:
    if isinstance(value, slice):
        return ":".join("" if part is None else str(part) for part in (value.start, value.stop, value.step))
    return _labels_text(value)
