"""`index`: of text files, or of grid files as one dataset."""
