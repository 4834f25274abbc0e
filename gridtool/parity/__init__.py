"""Erasure-code parity in a file beside a dataset, and repair from it."""
