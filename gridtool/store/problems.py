"""What `verify` finds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    message: str
    object: str | None = None
    variable: str | None = None
    region: dict[str, list[int]] | None = None  # start and stop along each dimension
    lost_bytes: list[list[int]] | None = None  # start and stop of each run that parity cannot rebuild
