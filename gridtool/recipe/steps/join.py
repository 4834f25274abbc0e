"""`--concat-dim` and `--overlap`, which say how the files become one dataset."""

from gridtool.errors import GridtoolError
from gridtool.recipe.option import Option
from gridtool.recipe.step import Step

_RULES = ("error", "first", "last", "keep")


def _rule(given: str) -> str:
    if given not in _RULES:
        raise GridtoolError(f"--overlap {given}: choose {', '.join(_RULES)}")
    return given


_CONCAT_DIM = Option("concat_dim", "Join files along this.  [default: time]", metavar="DIM")
_OVERLAP = Option(
    "overlap",
    "For repeated times: stop (default), keep the earlier or later file's, or keep every step.",
    _rule,
    default="error",
    type=_RULES,
)
STEP = Step(200, [_CONCAT_DIM, _OVERLAP], derives=False)
