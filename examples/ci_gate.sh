#!/usr/bin/env bash
# Fail a build when reads get slow.
#
#   ci_gate.sh data.nc                  # hold two rows to a least speed-up
#   ci_gate.sh data.nc baseline.json    # also compare with an earlier bench.json
#
# Writes bench.json and bench.md. Exits 1 if a gate is missed, and 2 if one cannot be judged.
set -euo pipefail

source=${1:?usage: ci_gate.sh SOURCE [BASELINE.json]}
least=${LEAST_SPEEDUP:-10}

# A baseline holds only for its own number of workers, so fix that. The required rows are warm ones, since
# not every runner can prove a cold read.
gridtool bench "$source" \
    --workload window --method chunked,mmap --repeat 5 --workers 2 \
    --require "window:chunked:warm>=$least" \
    --require "window:mmap:warm>=$least" \
    ${2:+--baseline "$2" --tolerance "${TOLERANCE:-25}"} \
    --export bench.json --export bench.md
