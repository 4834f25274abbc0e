"""What the rows at the edges of a table say of how it is laid out. Nothing here opens a file."""
