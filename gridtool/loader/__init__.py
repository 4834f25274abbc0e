"""Batches for training: the order of samples, the stages they pass, and the threads that run ahead."""
