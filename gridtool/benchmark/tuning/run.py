"""`tune`: from options to a report."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from gridtool.benchmark.tuning.command import convert_command
from gridtool.benchmark.tuning.excerpt import Excerpt, take_excerpt
from gridtool.benchmark.tuning.mix import ACCESS_MIXES, parse_mix, plans_for
from gridtool.benchmark.tuning.search import TIE, Measured, Search, Setting
from gridtool.conversion.target import Target
from gridtool.errors import GridtoolError
from gridtool.formats.builtin import ZARR
from gridtool.io.paths import Paths, expand
from gridtool.model.boxes import Shape
from gridtool.model.dataset import Dataset, listing
from gridtool.options import Pairs, check_least
from gridtool.printing import quoted
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.sources import open_sources
from gridtool.recipe.tables import are_tables
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.threads import Progress
from gridtool.sizes import parse_size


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
    given = [os.fspath(it) for it in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    paths, choices, mix = expand(given), Recipe.parse(**recipe), parse_mix(workload)
    workers, bytes_a_second = usable_cores() if workers is None else workers, parse_size(bandwidth)
    if access and mix:
        raise GridtoolError("--access is itself a mix of workloads; give it or --workload, not both")
    if (access := access or "maps") not in ACCESS_MIXES:
        raise GridtoolError(f"--access {access}: choose {listing(ACCESS_MIXES)}")
    check_least(1, steps=steps, workers=workers)
    check_least(0, seed=seed)
    if are_tables(paths, choices):
        raise GridtoolError(f"{paths[0]}: a table cannot be sampled; convert it, and tune the result")

    with closing(open_sources(paths, choices, workers=workers)) as dataset:
        excerpt = take_excerpt(dataset, workers)
        planner = _Planner(dataset, excerpt)
        defaults = {name: planner.setting(name, {}) for name in dict.fromkeys([access, *ACCESS_MIXES])}
        weights = mix or dict(ACCESS_MIXES[access])
        search = Search(
            excerpt,
            {name: plans_for(name, excerpt.subject, steps, seed) for name in weights},
            weights,
            bytes_a_second,
            workers,
            lambda chunks: planner.setting(access, planner.lengths(chunks)).chunks,
            progress,
        )
        with TemporaryDirectory(prefix="gridtool-tune-") as scratch:
            measured = search.run(list(defaults.values()), Path(scratch))

    nearest = min(defaults, key=lambda name: measured[defaults[name]].score) if mix else access
    default = defaults[nearest]
    chosen = _choose(measured, default)
    flags = {
        # The chunks were settled under `access`.
        "access": nearest if chosen.chunks == default.chunks else access,
        "chunks": {} if chosen.chunks == default.chunks else planner.lengths(chosen.chunks),
        "codec": "" if chosen.codec == default.codec else chosen.codec,
    }
    candidates = _candidates(measured, {it: name for name, it in reversed(defaults.items())})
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
        command=[quoted(word) for word in convert_command(given, paths, flags | choices.given)],
        seconds=perf_counter() - started,
        notes=dataset.notes,
    )


@dataclass(frozen=True)
class _Planner:
    """Asks `convert` itself, so that the printed command makes just what was measured."""

    dataset: Dataset
    excerpt: Excerpt

    def setting(self, access: str, lengths: dict[str, int]) -> Setting:
        layout = Target(ZARR, access, lengths, None, 3).sink(self.dataset, {}).layouts[self.excerpt.name]
        return Setting(layout.chunks, layout.compression)

    def lengths(self, chunks: Shape) -> dict[str, int]:
        """`--chunks` cannot spell a name that has a comma or an equals sign, so the planner keeps those."""
        pairs = zip(self.excerpt.variable.dims, chunks, strict=True)
        return {dim: length for dim, length in pairs if not set(dim) & set(",=")}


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
