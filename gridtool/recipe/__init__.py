"""The steps that choose values: pick, join, derive, subset, stack and round."""

import gridtool.recipe.steps  # noqa: F401 (they register themselves)
