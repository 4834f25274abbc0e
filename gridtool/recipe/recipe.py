"""The options that decide which values a conversion stores. A store keeps them for `verify --against`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.source import Location
from gridtool.recipe.option import Option, declared_options, flag_of
from gridtool.store.manifest import MANIFEST, Manifest
from gridtool.store.typed import Json
from gridtool.text.options import TableOptions


@dataclass(frozen=True)
class Recipe:
    """Each step's options are its attributes."""

    given: Json = field(default_factory=dict)  # those that differ from their defaults, as they are stored

    @classmethod
    def parse(cls, /, **options: object) -> Self:
        # A table's dialect is stored whole, in the form that its index has.
        dialect = {
            name: it for name in TableOptions.__annotations__ if (it := options.pop(name, None)) is not None
        }
        declared, given = declared_options(options), Json()
        if unknown := [name for name in options if name not in declared]:
            raise TypeError(
                f"{unknown[0]!r} is not an option; those for choosing values are {', '.join(declared)}"
            )
        for name, option in declared.items():
            if options.get(name) is None:
                continue
            seen = [options.get(option.sees)] if option.sees else []
            if (value := option.parse(options[name], *seen)) != option.default:
                given[name] = value
            if option.needs and option.needs not in given:
                raise GridtoolError(f"{flag_of(name)} has no effect alone; pass {flag_of(option.needs)} too")
        return cls(given | ({"dialect": dialect} if dialect else {}))

    @classmethod
    def stored(cls, manifest: Manifest) -> Self:
        given, store = dict(manifest.grid.recipe), manifest.folder.name
        declared = declared_options(names := [name for name in given if name != "dialect"])
        if unknown := [flag_of(name) for name in names if name not in declared]:
            raise GridtoolError(
                f"{store} was made with {unknown[0]:.80}, a recipe step that is not installed; "
                "install the package that provides it, or upgrade gridtool"
            )
        is_sound = all(_is_stored_form(declared[name], given[name]) for name in names)
        if is_sound and "dialect" in given:
            from gridtool.text.dialect import are_stored_options

            is_sound = are_stored_options(given["dialect"])
        if not is_sound:
            raise DamageError(f"{store}/{MANIFEST} is damaged: its recipe is not one")
        return cls(given)

    def __getattr__(self, name: str) -> Any:
        if (option := declared_options().get(name)) is None:
            raise AttributeError(name)
        return self.given.get(name, option.default)

    @property
    def dialect(self) -> Json:
        return dict(self.given.get("dialect", {}))

    def with_remembered(self, store: Location) -> "Recipe":
        """For an edit of `store`. What is wrong with that is for the edit to say."""
        with suppress(GridtoolError):
            stored = Recipe.stored(manifest).given if (manifest := Manifest.at(store)) else {}
            names = [name for name, it in declared_options().items() if it.is_remembered and name in stored]
            return Recipe({name: stored[name] for name in names} | self.given)
        return self

    def after_append(self, later: Mapping[str, object], dim: str) -> Json:
        """The options that would give a store from all its sources, once it has grown along `dim`."""
        merged = {**later, **self.given}
        for name, option in declared_options().items():
            if option.merge and name in merged:
                merged[name] = option.merge(getattr(self, name), later.get(name, option.default), dim)
                if merged[name] == option.default:
                    del merged[name]
        return merged


def _is_stored_form(option: Option, value: object) -> bool:
    with suppress(GridtoolError, ValueError, TypeError, AttributeError, OverflowError):
        return bool(option.parse(value) == value)
    return False
