"""Icechunk as a format."""
