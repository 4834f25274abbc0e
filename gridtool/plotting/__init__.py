"""`plot`: a slice of a dataset, drawn in a terminal or as an image."""
