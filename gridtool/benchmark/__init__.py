"""Timed comparisons of ways to read, and synthetic data to run them on."""
