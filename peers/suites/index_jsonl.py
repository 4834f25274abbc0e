"""Indexing 4 GB of JSONL, beside merely counting its lines."""

from peers.harness import GRIDTOOL, Target
from peers.inputs import text_file


def run(harness):
    source = text_file(harness, "large.jsonl", "jsonl", 4e9)
    commands = {"gridtool": [GRIDTOOL, "index", source], "wc -l": ["wc", "-l", source]}
    timings = harness.race("Index JSONL", commands, inputs=[source], output=source.with_suffix(".jsonl.gidx"))
    ours = timings["gridtool"]
    yield Target("Index JSONL: time over wc -l", ours.seconds / timings["wc -l"].seconds, "x", at_most=2)
    yield Target("Index JSONL: peak memory", ours.peak_rss_bytes / 1e6, " MB", at_most=150)
