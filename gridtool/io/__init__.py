"""Bytes, wherever they lie: files and buckets, their stamps, and locks."""
