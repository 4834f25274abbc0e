"""`--concat-dim` and `--overlap`, which say how the files become one dataset."""

from gridtool.recipe.option import Option
from gridtool.recipe.step import Step

OVERLAPS = ("error", "first", "last", "keep")
_CONCAT_DIM = Option("concat_dim", "Join files along this.  [default: time]", metavar="DIM")
_OVERLAP = Option(
    "overlap",
    "For repeated times: stop (default), keep the earlier or later file's, or keep every step.",
    default="error",
    type=OVERLAPS,
)
STEP = Step(200, [_CONCAT_DIM, _OVERLAP], derives=False)
