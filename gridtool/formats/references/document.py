"""Parse a file of references, of version 0 or 1, into what each key holds."""

import base64
import json
import math
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.references.templates import render
from gridtool.store.typed import Json

# A URL, an offset and a length, which is None for a whole file.
Span = tuple[str, int, int | None]
# What Python raises on JSON of the wrong shape.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
_MOST_GENERATED = 5_000_000


class Document(NamedTuple):
    refs: dict[str, bytes | Span]
    marks: dict[str, object]  # by URL, what each file was like when gridtool wrote the references


def parse(name: str, text: bytes) -> Document:
    try:
        top = json.loads(text)
        if (version := top.get("version")) is None:
            return Document(dict(_entries(top.items(), {})), {})
        if version != 1:
            raise GridtoolError(f"{name} has references of version {version!r:.20}; only 0 and 1 are read")
        templates = dict(top.get("templates") or {})
        refs = dict(_entries(top.get("refs", {}).items(), templates))
        refs.update(_entries(_generated(top.get("gen") or [], templates), {}))
        return Document(refs, dict(top.get("marks", {})) if top.get("written_by") == "gridtool" else {})
    except MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DamageError(f"{name} has references that cannot be read ({cause!s:.200})") from None


def _entries(pairs: Any, templates: Json) -> Iterator[tuple[str, bytes | Span]]:
    @cache  # so that all the chunks of a file share one string, too
    def url_of(given: str) -> str:
        return render(given, templates) if templates and "{{" in given else given

    for key, value in pairs:
        match value:
            case [str(url), int(offset), int(length)] if 0 <= offset < 2**62 and 0 <= length < 2**62:
                yield key, (url_of(url), offset, length)
            case [str(url)]:
                yield key, (url_of(url), 0, None)
            case str() if value.startswith("base64:"):
                yield key, base64.b64decode("".join(value[7:].split()), validate=True)
            case str():
                yield key, value.encode()
            case dict():
                yield key, json.dumps(value).encode()
            case _:
                raise ValueError(f"{key!r:.80} is neither data nor [url, offset, length]")


def _generated(generators: list[Json], templates: Json) -> Iterator[tuple[str, list[object]]]:
    axes = [{name: _values(it) for name, it in each["dimensions"].items()} for each in generators]
    if sum(math.prod(max(1, len(it)) for it in each.values()) for each in axes) > _MOST_GENERATED:
        raise ValueError(f"gen makes more than {_MOST_GENERATED:,} keys")
    for generator, own in zip(generators, axes, strict=True):
        fields = ("offset", "length") if generator.keys() & {"offset", "length"} else ()
        names = dict(templates)
        for values in product(*own.values()):
            names.update(zip(own, values, strict=True))
            numbers = [int(render(str(generator[it]), names)) for it in fields]
            yield render(generator["key"], names), [render(generator["url"], names), *numbers]


def _values(axis: Any) -> list[object] | range:
    return axis if isinstance(axis, list) else range(axis.get("start", 0), axis["stop"], axis.get("step", 1))
