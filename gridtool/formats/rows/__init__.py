"""Write a dataset as a table, with one row for each cell."""
