"""Names for what the user hands to a Loader, which may be of any type and is told apart as it runs."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

UserDataset: TypeAlias = Any  # has a length and items, and may offer faster ways to read
Sample: TypeAlias = Any
Batch: TypeAlias = Any  # samples collated; a read may give a list of them instead

Transform = Callable[[Sample], Sample]
Augment = Callable[[Sample, np.random.Generator], Sample]
Collate = Callable[[list[Sample]], Batch]
