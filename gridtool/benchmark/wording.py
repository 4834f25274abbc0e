"""A report in words, the same on a terminal, in Markdown and in a chart."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from gridtool.benchmark.findings import is_noisy
from gridtool.benchmark.kind import BASELINE, counted
from gridtool.benchmark.record import Gain, Report, Result, Verdict
from gridtool.model.dataset import listing
from gridtool.printing import printable
from gridtool.sizes import format_size

COLUMNS = ("state", "method", "median", "spread", "opening", "throughput", "speed-up", "vs careful", "memory")
SUMMARY_COLUMNS = ("workload", "best way", "cold read", "vs traditional", "vs careful", "disk", "pays after")
LAYOUT_COLUMNS = ("layout", "access", "size", "conversion")
_WIDTH, _HEIGHT = 100, 24
_SHELL_WORD = re.compile(r"""(?:\$'(?:\\.|[^'])*'|'[^']*'|"[^"]*"|\S)+""")
_EIGHTHS = " ▏▎▍▌▋▊▉"


def title(report: Report) -> str:
    paths = report.source["paths"]
    return printable(listing(paths, 2 if len(paths) == 2 else 1)) if paths else "Synthetic data"


def preamble(report: Report) -> list[str]:
    source = report.source
    stored = f"{format_size(source['stored_bytes'])} " if source["paths"] else ""
    lines = [
        f"{title(report)}: {stored}on {source['filesystem']}, {counted(report.settings['workers'], 'worker')}"
    ]
    return lines + ([f"Timed on {source['part']}; --limit sets how much."] if source["part"] else [])


def summary(report: Report) -> list[str]:
    """The answer, on one screen. A command that is too long for it comes after the tables."""
    lines = [it if len(it) <= _WIDTH else f"…{it[1 - _WIDTH :]}" for it in preamble(report)]
    if report.verdicts:
        header, *rows = _aligned([SUMMARY_COLUMNS, *map(summary_cells, report.verdicts)], "  ")
        lines += [*summary_scope(report), "", header]
        shown = _shown_commands(report)
        for verdict, row in zip(report.verdicts, rows, strict=True):
            lines.append(row.rstrip())
            if remark := remarks(verdict):
                lines.append(f"  {remark}"[:_WIDTH])
            if verdict.command:
                lines += shown.get(verdict.workload, ["  its command is at the end"])
    return lines + [it[:_WIDTH] for it in skipped_workloads(report)]


def _shown_commands(report: Report) -> dict[str, list[str]]:
    """By workload, the lines of the commands that the screen has room for."""
    # Five lines come first, and the skipped workloads last.
    room = _HEIGHT - 5 - len(skipped_workloads(report))
    room -= sum(1 + bool(remarks(it)) + bool(it.command) for it in report.verdicts)
    shown = {}
    for verdict in report.verdicts:
        lines = _continued(verdict.command or "")
        if len(lines) - 1 <= room and max(map(len, lines)) <= _WIDTH:
            shown[verdict.workload], room = lines, room - (len(lines) - 1)
    return shown


def _continued(command: str) -> list[str]:
    """Broken between the words of a shell, with backslashes."""
    lines = [" "]
    for word in _SHELL_WORD.findall(command):
        if len(f"{lines[-1]} {word} \\") > _WIDTH:
            lines[-1:] = f"{lines[-1]} \\", "   "
        lines[-1] += f" {word}"
    return lines


def summary_scope(report: Report) -> list[str]:
    return ["The summary is estimated for the whole source."] if report.source["part"] else []


def summary_cells(verdict: Verdict) -> list[str]:
    way = verdict.way(verdict.winner)
    careful = way.over_careful
    return [
        verdict.workload,
        way.method,
        duration(way.seconds),
        gain(way.over_traditional),
        f"{gain(careful)} {careful.over}" if careful else "",
        format_size(way.disk_bytes) if way.disk_bytes else "none",
        counted(verdict.payback_reads, "read") if verdict.payback_reads else "",
    ]


def remarks(verdict: Verdict) -> str:
    said = [] if verdict.way(verdict.winner).disk_bytes else ["read the data as it is"]
    if verdict.ties:
        said.append(f"a tie with {listing(verdict.ties, 4)}")
    if verdict.smaller:
        way = verdict.way(verdict.smaller)
        said.append(
            f"Zarr with --codec small takes {format_size(way.disk_bytes)} and {duration(way.seconds)}"
        )
    return "; ".join(said)


def long_commands(report: Report) -> list[str]:
    return [
        line
        for it in report.verdicts
        if it.command and it.workload not in _shown_commands(report)
        for line in (f"For {it.workload}:", f"  {it.command}")
    ]


def rows_of(report: Report, workload: str) -> list[Result]:
    return [row for row in report.results if row.workload == workload]


def heading(report: Report, workload: str) -> str:
    return f"{workload}: {report.workloads[workload]}, {format_size(rows_of(report, workload)[0].bytes)}"


def state(row: Result) -> str:
    return "not cold" if row.evicted is False else row.state


def cells(row: Result) -> list[str]:
    return [
        state(row),
        row.method,
        duration(row.median_s),
        "" if row.spread is None else f"±{row.spread:.0%}",
        duration(row.open_s) if row.open_s else "",
        f"{format_size(row.bytes / row.median_s)}/s",
        speedup(row),
        gain(row.over_careful) if row.over_careful and not row.mismatch else "",
        format_size(row.peak_rss_bytes),
    ]


def speedup(row: Result) -> str:
    if row.mismatch:
        return "WRONG"
    return gain(Gain(BASELINE, row.speedup, row.speedup_error)) + "?" * is_noisy(row)


def gain(it: Gain) -> str:
    digits = 0 if it.speedup >= 20 else 1 if it.speedup >= 0.95 else 2 if it.speedup >= 0.02 else 4
    error = f"±{it.error:.{digits}f}" if round(it.error or 0, digits) else ""
    return f"{it.speedup:.{digits}f}{error}x"


def shares(row: Result) -> str:
    figures = {"wait": row.wait_share, "hits": row.hit_rate}
    return " ".join(f"{name} {share:.0%}" for name, share in figures.items() if share is not None)


def skipped_workloads(report: Report) -> list[str]:
    return _skips((it.workload, it.reason) for it in report.skipped if it.workload not in report.workloads)


def skipped_methods(report: Report) -> list[str]:
    return _skips((it.method, it.reason) for it in report.skipped if it.workload in report.workloads)


def _skips(named: Iterable[tuple[str, str]]) -> list[str]:
    names: dict[str, list[str]] = defaultdict(list)
    for name, reason in dict.fromkeys(named):
        names[reason].append(name)
    return [f"{', '.join(each)} skipped: {reason}" for reason, each in names.items()]


def layout_cells(report: Report) -> list[list[str]]:
    rows = []
    for it in report.layouts:
        took = "unknown" if it.convert_s is None else duration(it.convert_s)
        rows.append([it.format, it.access, format_size(it.stored_bytes), took + " (reused)" * it.reused])
    return rows


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def bar_table(rows: list[Result]) -> list[str]:
    """Laid out by hand, so that the bars take exactly the room that the figures leave."""
    columns = list(zip(COLUMNS, *map(cells, rows), strict=True))
    for title, shares in (("wait", [it.wait_share for it in rows]), ("hits", [it.hit_rate for it in rows])):
        if any(share is not None for share in shares):
            columns.append((title, *("" if share is None else f"{share:.0%}" for share in shares)))
    header, *lines = _aligned(list(zip(*columns, strict=True)), " ")
    room = max(0, _WIDTH - len(header) - 1)
    for number, row in enumerate(rows):
        fastest = max(it.speedup for it in rows if it.state == row.state)
        whole, eighths = divmod(round(8 * room * row.speedup / fastest), 8)
        lines[number] = f"{lines[number]} {'█' * whole}{_EIGHTHS[eighths]}".rstrip()
    return [header, *lines]


def _aligned(rows: Sequence[Sequence[str]], gap: str) -> list[str]:
    """Two columns of names, and then figures."""
    padded = [
        [(str.ljust if number < 2 else str.rjust)(cell, max(map(len, column))) for cell in column]
        for number, column in enumerate(zip(*rows, strict=True))
    ]
    return list(map(gap.join, zip(*padded, strict=True)))
