"""The steps that choose values: pick, join, derive, subset, stack and round."""
