"""A report in words, the same on a terminal, in Markdown and in a chart."""

from gridtool.benchmark.findings import is_noisy
from gridtool.benchmark.kind import BASELINE, INDEX, counted
from gridtool.benchmark.record import Report, Result, Verdict
from gridtool.model.dataset import listing
from gridtool.printing import printable
from gridtool.sizes import format_size

COLUMNS = ("state", "method", "median", "spread", "throughput", "speed-up", "memory")
LAYOUT_COLUMNS = ("layout", "access", "size", "conversion")
_WIDTH = 80
_EIGHTHS = " ▏▎▍▌▋▊▉"


def title(report: Report) -> str:
    return printable(listing(report.source["paths"], 2)) if report.source["paths"] else "Synthetic data"


def preamble(report: Report) -> list[str]:
    source = report.source
    stored = f"{format_size(source['stored_bytes'])} " if source["paths"] else ""
    lines = [
        f"{title(report)}: {stored}on {source['filesystem']}, {counted(report.settings['workers'], 'worker')}"
    ]
    return lines + ([f"Timed on {source['part']}; --limit sets how much."] if source["part"] else [])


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
        f"{format_size(row.bytes / row.median_s)}/s",
        speedup(row),
        format_size(row.peak_rss_bytes),
    ]


def speedup(row: Result) -> str:
    if row.mismatch:
        return "WRONG"
    digits = 0 if row.speedup >= 20 else 1 if row.speedup >= 0.95 else 2
    error = "" if row.speedup_error is None or row.method == BASELINE else f"±{row.speedup_error:.{digits}f}"
    return f"{row.speedup:.{digits}f}{error}x{'?' * is_noisy(row)}"


def shares(row: Result) -> str:
    figures = {"wait": row.wait_share, "hits": row.hit_rate}
    return " ".join(f"{name} {share:.0%}" for name, share in figures.items() if share is not None)


def skipped(report: Report, workload: str) -> list[str]:
    return [f"{it.method} skipped: {it.reason}" for it in report.skipped if it.workload == workload]


def layout_cells(report: Report) -> list[list[str]]:
    rows = []
    for it in report.layouts:
        took = "unknown" if it.convert_s is None else duration(it.convert_s)
        rows.append([it.format, it.access, format_size(it.stored_bytes), took + " (reused)" * it.reused])
    return rows


def advice(report: Report, verdict: Verdict) -> str:
    making = {"text": "indexing", "files": "packing"}.get(report.source["kind"], "converting")
    timed = {row.method for row in rows_of(report, verdict.workload)}
    has_copy = any(it.format != INDEX for it in report.layouts)
    if verdict.winner == "indexed" or ("indexed" in timed and not has_copy):
        making = "indexing"
    if verdict.winner == verdict.best_in_place:
        return f"{verdict.workload}: {making} does not pay; it saves under a tenth of {verdict.winner}'s time"
    part = " the timed part" if report.source["part"] else ""
    reads = verdict.payback_reads
    payback = f"; {making}{part} pays after {counted(reads, 'such read')}" if reads else ""
    instead = "index, do not convert; " if verdict.winner == "indexed" and has_copy else ""
    return f"{verdict.workload}: {instead}{verdict.winner} beats {verdict.best_in_place}{payback}"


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
    padded = [
        [(str.ljust if number < 2 else str.rjust)(cell, max(map(len, column))) for cell in column]
        for number, column in enumerate(columns)
    ]
    header, *lines = map(" ".join, zip(*padded, strict=True))
    room = max(0, _WIDTH - len(header) - 1)
    for number, row in enumerate(rows):
        fastest = max(it.speedup for it in rows if it.state == row.state)
        whole, eighths = divmod(round(8 * room * row.speedup / fastest), 8)
        lines[number] = f"{lines[number]} {'█' * whole}{_EIGHTHS[eighths]}".rstrip()
    return [header, *lines]
