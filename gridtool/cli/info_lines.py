"""The lines of `info` that say when and where a grid is, and its table of statistics."""

from collections.abc import Iterator

from gridtool.cli.output import Facts, print_table, shape_text

_MOST_BREAKS, _MOST_LEVELS, _MOST_CHANNELS = 3, 16, 120


def overview(found: Facts) -> Iterator[str]:
    for it in found["times"]:
        yield from _time(it)
    for it in found["leads"]:
        spacing = [f"every {it['step']:g} h", *_breaks(it)] if it["step"] else []
        yield "; ".join([f"lead times ({it['name']}): {_numbers(it['values'])} h", *spacing])
    for it in found["grids"]:
        yield from _grid(it)
    single = {}  # GRIB has a name for each field's own height
    for it in found["levels"]:
        text = f"{_numbers(it['values'])} {it['units']}".rstrip()
        if len(it["values"]) > 1:
            yield f"levels ({it['name']}): {text}"
        else:
            single[it["name"]] = text
    if single:
        yield f"single levels: {_shortened([f'{name} {it}' for name, it in single.items()], 8)}"
    if found["channels"]:
        yield f"channels: {_shortened(found['channels'], _MOST_CHANNELS)}"


def _title(title: str, name: str) -> str:
    return title if name in ("", title) else f"{title} ({name})"


def _breaks(it: Facts) -> list[str]:
    counts = {"gap": it["gaps"], "uneven step": it["uneven"]}
    return [f"{count:,} {kind}{'s' * (count != 1)}" for kind, count in counts.items() if count] or ["no gaps"]


def _time(it: Facts) -> Iterator[str]:
    words = [it["first"] if it["first"] == it["last"] else f"{it['first']} to {it['last']}"]
    words += [f"every {it['step']}"] * bool(it["step"]) + ["newest first"] * it["backward"]
    if it["calendar"] not in ("standard", "proleptic_gregorian"):
        words.append(f"{it['calendar']} calendar")
    words += _breaks(it) if it["count"] > 1 else []
    yield f"{_title('time', it['name'])}: {', '.join(words)}"
    for own in it["breaks"][:_MOST_BREAKS]:
        yield f"  {own['kind']}: {own['from']} is followed by {own['to']}"


def _grid(it: Facts) -> Iterator[str]:
    words = [it["kind"] + (f" ({it['projection']})" if it.get("projection") else "")]
    if it["kind"] != "point":
        words.append(f"{shape_text(it['shape'])} {'positions' if it['kind'] == 'track' else 'cells'}")
    if km := it.get("spacing_km"):
        words.append(f"about {km:g} km apart")
    yield f"{_title('grid', it['group'])}: {', '.join(words)}"
    for key, ends in (
        ("latitude", ("south", "north")),
        ("longitude", ("west", "east")),
        ("y", ()),
        ("x", ()),
    ):
        if own := it.get(key):
            low, high = (own[end] for end in ends or ("min", "max"))
            line = f"  {key} {_short(low)}" + f" to {_short(high)}" * (low != high)
            line += f" {own['units']}" if own.get("units") else ""
            if own.get("step"):
                line += f", every {'' if own['even'] else 'about '}{_short(own['step'])}"
            yield line + ", all the way round" * own.get("global", False) + ", across the seam" * (low > high)


def _short(value: object) -> str:
    return f"{value:.7g}" if isinstance(value, float) else "-" if value is None else str(value)


def _numbers(values: list[object]) -> str:
    return _shortened(list(map(_short, values)), _MOST_LEVELS)


def _shortened(words: list[str], most: int) -> str:
    if len(words) > most:
        words = [*words[: most // 2], f"({len(words) - most // 2 - 2:,} more)", *words[-2:]]
    return ", ".join(words)


def print_stats(found: Facts) -> None:
    rows = [
        (
            it["channel"] or it["variable"],
            *(_short(it[key]) for key in ("min", "mean", "max")),
            _percent(it["missing_share"]),
            it["units"],
        )
        for it in found["stats"]
    ]
    numeric = ["minimum", "mean", "maximum", "missing"]
    print_table(["variable", *numeric, "units"], rows, numeric)


def _percent(share: float | None) -> str:
    """Only none is 0%, and only all is 100%."""
    if share is None:
        return "-"
    return ">99.9%" if 0.999 < share < 1 else "<0.01%" if 0 < share < 1e-4 else f"{100 * share:.3g}%"
