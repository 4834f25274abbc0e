"""A report as a picture: for each workload, every method's speed-up, cold and warm."""

import io
import textwrap

from gridtool.benchmark import wording
from gridtool.benchmark.record import Report

_COLOURS = {"cold": "#2b6cb0", "not cold": "#999999", "warm": "#ed8936"}


def chart(report: Report, format: str) -> bytes:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    height = 1.2 + 0.55 * len(report.workloads) + 0.19 * len(report.results)
    figure = Figure(figsize=(8, height), layout="constrained")
    panels = figure.subplots(len(report.workloads), sharex=True, squeeze=False)[:, 0]
    speedups = [row.speedup for row in report.results]
    for workload, panel in zip(report.workloads, panels, strict=True):
        rows = wording.rows_of(report, workload)
        methods = list(dict.fromkeys(row.method for row in rows))
        for row in rows:
            y = methods.index(row.method) + (-0.2 if row.state == "cold" else 0.2)
            # On a logarithmic axis only 1x is a true origin, so slower methods point left.
            panel.barh(y, row.speedup - 1, 0.38, left=1, color=_COLOURS[wording.state(row)])
            label = f" {wording.speedup(row)}  ({wording.duration(row.median_s)})"
            panel.text(max(row.speedup, 1), y, label, va="center", fontsize=8)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_yticks(range(len(methods)), methods)
        panel.set(xscale="log", ylim=(len(methods) - 0.4, -0.6))
        panel.set_title(wording.heading(report, workload), loc="left", fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
    least, most = 0.8 * min(speedups), max(*speedups, 10)
    panels[-1].set(
        xlim=(least, most * (most / least) ** 0.3), xlabel="speed-up over traditional (median time)"
    )
    panels[-1].xaxis.set_major_formatter("{x:g}x")
    panels[-1].tick_params(which="minor", labelbottom=False)
    states = dict.fromkeys(map(wording.state, report.results))
    patches = [Patch(color=_COLOURS[state], label=state) for state in states]
    figure.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False)
    lines = wording.preamble(report)
    figure.suptitle("\n".join(textwrap.fill(line, 80) for line in lines), fontsize=11, parse_math=False)
    figure.savefig(image := io.BytesIO(), format=format, dpi=130)
    return image.getvalue()
