"""Variables that are computed from others: sums, factors, rounded floats, a stack and its statistics."""
