"""One module a suite. Each has `run(harness)`, which prints its timings and yields its targets."""
