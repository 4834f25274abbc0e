"""How much of a store `verify --against` compared."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Coverage:
    share: float  # of the values of its fields
    steps: int
    store_steps: int
    fields: int  # a stack counts as its channels
    store_fields: int

    def __str__(self) -> str:
        percent = f"{math.floor(self.share * 1000) / 10:g}%" if self.share >= 0.001 else "under 0.1%"
        steps = f"{self.steps:,} of {self.store_steps:,} steps, " * bool(self.store_steps)
        return f"{percent} of it: {steps}{self.fields:,} of {self.store_fields:,} fields"
