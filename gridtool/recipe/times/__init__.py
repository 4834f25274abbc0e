"""The times of a dataset, however many there are."""
