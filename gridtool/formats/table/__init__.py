"""CSV and TSV as a grid source: dimension `row`, and one variable a column."""
