"""The recipe steps, one a module. Each imports NumPy only when it applies."""

from gridtool.recipe.step import register_step
from gridtool.recipe.steps import coarsen, derive, join, keepbits, pick, points, select, stack, table, unpack

for _module in pick, join, derive, select, coarsen, points, stack, unpack, keepbits, table:
    register_step(_module.STEP)
register_step(stack.PERIOD_STEP)
