"""Join files that split a dataset by time, by variable or both."""
