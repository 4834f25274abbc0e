"""Values at stations: their list, the search for their cells, and the dataset that results."""
