"""Threads, forks and the machine's limits."""
