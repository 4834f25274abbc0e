"""`tune`: from options to a report."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from gridtool import options
from gridtool.benchmark.tuning.excerpt import Excerpt, take_excerpt
from gridtool.benchmark.tuning.search import TIE, Measured, Search, Setting
from gridtool.benchmark.workloads import WORKLOADS, Reads, Subject
from gridtool.conversion.target import Target
from gridtool.errors import GridtoolError
from gridtool.formats.builtin import ZARR
from gridtool.io.paths import Paths, as_shown, locate
from gridtool.model.boxes import Shape
from gridtool.model.dataset import Dataset, listing
from gridtool.options import Pairs, check_least
from gridtool.printing import command_words
from gridtool.recipe.option import flag_of
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.sources import open_sources
from gridtool.recipe.tables import are_tables
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.threads import Progress
from gridtool.sizes import parse_size

# Enough draws that the chunk borders a request happens to cross even out.
_PLANS = 8
# Without `scan`, the best series chunk would be one point, and the store useless for anything else.
_ACCESS_MIXES: dict[str, dict[str, float]] = {
    "maps": {"window": 1, "random": 1, "scan": 0.5},
    "series": {"series": 1, "scan": 1},
    "balanced": {"random": 1, "series": 1, "scan": 0.5, "region": 0.2},
}


@dataclass(frozen=True)
class Candidate:
    chunks: Shape
    codec: str
    default_for: str | None  # the `--access` that gives it with no other option
    stored_bytes: int
    seconds: dict[str, float]  # by workload
    relative_time: float  # for the mix, against the fastest
    best_trade_off: bool  # no other is both smaller and faster


@dataclass(frozen=True)
class Tuning:
    variables: list[str]  # those that the sizes and times are for
    dims: tuple[str, ...]
    shape: Shape
    value_bytes: int
    sampled: list[str]
    sample_shape: Shape
    mix: dict[str, float]
    bandwidth: int
    candidates: list[Candidate]  # fastest first
    default: Candidate
    chosen: Candidate
    command: list[str]  # each word quoted for the shell
    seconds: float
    notes: tuple[str, ...]


def tune(
    sources: Paths,
    *,
    ref: str | None = None,
    access: str | None = None,
    workload: Pairs = None,
    steps: int = 24,
    bandwidth: int | str = "1GB",
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
    **recipe: Any,
) -> Tuning:
    """Measure Zarr layouts for `access`, or for a weighted mix of workloads such as `"window=3,series=1"`.

    `recipe` takes `convert`'s options for choosing values, such as `vars` or `keepbits`.
    """
    started = perf_counter()
    given = options.as_given(sources)
    paths, choices, mix = locate(given, ref), Recipe.parse(**recipe), _parse_mix(workload)
    workers, bytes_a_second = usable_cores() if workers is None else workers, parse_size(bandwidth)
    if access and mix:
        raise GridtoolError("--access is itself a mix of workloads; give it or --workload, not both")
    if (access := access or "maps") not in _ACCESS_MIXES:
        raise GridtoolError(f"--access {access}: choose {listing(_ACCESS_MIXES)}")
    check_least(1, steps=steps, workers=workers)
    check_least(0, seed=seed)
    if are_tables(paths, choices):
        raise GridtoolError(f"{paths[0]}: a table cannot be sampled; convert it, and tune the result")

    with closing(open_sources(paths, choices, workers=workers)) as dataset:
        excerpt = take_excerpt(dataset, workers)
        defaults = {name: _planned(dataset, excerpt, name, {}) for name in (access, *_ACCESS_MIXES)}
        weights = mix or dict(_ACCESS_MIXES[access])
        search = Search(
            excerpt,
            {name: _plans_for(name, excerpt.subject, steps, seed) for name in weights},
            weights,
            bytes_a_second,
            workers,
            lambda chunks: _planned(dataset, excerpt, access, _lengths(excerpt, chunks)).chunks,
            progress or (lambda done, total: None),
        )
        with TemporaryDirectory(prefix="gridtool-tune-") as scratch:
            measured = search.run(list(defaults.values()), Path(scratch))

    nearest = min(defaults, key=lambda name: measured[defaults[name]].score) if mix else access
    default = defaults[nearest]
    chosen = _choose(measured, default)
    flags = {
        # The chunks were settled under `access`.
        "access": nearest if chosen.chunks == default.chunks else access,
        "chunks": {} if chosen.chunks == default.chunks else _lengths(excerpt, chosen.chunks),
        "codec": "" if chosen.codec == default.codec else chosen.codec,
    }
    candidates = _candidates(measured, {it: name for name, it in reversed(defaults.items())})
    first = paths[0].resolve()
    dest = (
        f"{Path(first if isinstance(first, Path) else first.key).stem}-tuned.zarr"
        if len(paths) == 1
        else "tuned.zarr"
    )
    return Tuning(
        variables=[field.name for field in excerpt.subject.fields],
        dims=excerpt.variable.dims,
        shape=excerpt.variable.shape,
        value_bytes=excerpt.variable.nbytes * len(excerpt.subject.fields),
        sampled=list(excerpt.blocks),
        sample_shape=excerpt.blocks[excerpt.name].shape,
        mix=weights,
        bandwidth=bytes_a_second,
        candidates=list(candidates.values()),
        default=candidates[default],
        chosen=candidates[chosen],
        command=command_words(
            "convert", [*as_shown(given), dest], _flags(flags | choices.given | ({"ref": ref} if ref else {}))
        ),
        seconds=perf_counter() - started,
        notes=dataset.notes,
    )


def _parse_mix(workload: Pairs) -> dict[str, float]:
    if not isinstance(workload, dict):
        workload = [item if "=" in item else f"{item}=1" for item in options.names(workload)]
    mix = options.pairs("--workload", workload, _weight, "window=3,series=1")
    known = [*WORKLOADS, "scan"]
    if unknown := mix.keys() - set(known):
        raise GridtoolError(f"--workload {min(unknown)!r} is unknown; choose from {listing(known)}")
    return mix


def _weight(value: str | float) -> float:
    if not 0 < (weight := float(value)) < math.inf:
        raise ValueError(value)
    return weight


def _plans_for(workload: str, subject: Subject, steps: int, seed: int) -> list[Reads]:
    """A history is read whole, and `scan` is a window over every step."""
    plan = WORKLOADS["window" if workload == "scan" else workload].plan
    random = np.random.default_rng(seed)
    length = subject.steps if workload in ("scan", "series") else steps
    return [plan(subject, length, random) for _ in range(_PLANS)]


def _planned(dataset: Dataset, excerpt: Excerpt, access: str, lengths: dict[str, int]) -> Setting:
    """Asks `convert` itself, so that the printed command makes just what was measured."""
    layout = Target(ZARR, access, lengths, None, 3).sink(dataset, {}).layouts[excerpt.name]
    return Setting(layout.chunks, layout.compression)


def _lengths(excerpt: Excerpt, chunks: Shape) -> dict[str, int]:
    """`--chunks` cannot spell a name that has a comma or an equals sign, so the planner keeps those."""
    return {dim: n for dim, n in zip(excerpt.variable.dims, chunks, strict=True) if not set(dim) & set(",=")}


def _choose(measured: dict[Setting, Measured], default: Setting) -> Setting:
    """Among those that tie for fastest: the default, or else the smallest."""
    fastest = min(it.score for it in measured.values())
    tied = [setting for setting, it in measured.items() if it.score <= TIE * fastest]
    return default if default in tied else min(tied, key=lambda setting: measured[setting].stored_bytes)


def _candidates(measured: dict[Setting, Measured], defaults: dict[Setting, str]) -> dict[Setting, Candidate]:
    ranked = sorted(measured.items(), key=lambda item: item[1].score)
    return {
        setting: Candidate(
            chunks=setting.chunks,
            codec=str(setting.codec),
            default_for=defaults.get(setting),
            stored_bytes=it.stored_bytes,
            seconds=it.seconds,
            relative_time=it.score / ranked[0][1].score,
            best_trade_off=all(it.stored_bytes < faster.stored_bytes for _, faster in ranked[:rank]),
        )
        for rank, (setting, it) in enumerate(ranked)
    }


def _flags(values: Mapping[str, object]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        if isinstance(value, list):
            value = ",".join(value)
        if value != "":
            yield flag_of(name) if value is True else f"{flag_of(name)}={value}"
