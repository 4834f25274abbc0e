"""Datasets, variables, boxes and CF rules. Nothing here touches a file."""
