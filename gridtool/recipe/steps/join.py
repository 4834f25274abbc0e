"""`--concat-dim`, `--overlap` and `--fill-gaps`, which say how the files become one dataset."""

from gridtool.errors import GridtoolError
from gridtool.options import Names, names
from gridtool.recipe.option import Option
from gridtool.recipe.step import Step

_RULES = ("error", "first", "last", "keep")


def _rule(given: str) -> str:
    if given not in _RULES:
        raise GridtoolError(f"--overlap {given}: choose {', '.join(_RULES)}")
    return given


def _dims(given: Names) -> str | None:
    """With commas between them, which `options.names` takes apart."""
    dims = names(given)
    if len(set(dims)) < len(dims):
        raise GridtoolError(f"--concat-dim {','.join(dims)} names a dimension twice")
    return ",".join(dims) or None


_CONCAT_DIM = Option(
    "concat_dim",
    "Join files along these.  [default: time, and what else they are split by]",
    _dims,
    metavar="DIM,...",
    repeats=True,
)
_OVERLAP = Option(
    "overlap",
    "For repeated times: stop (default), keep the earlier or later file's, or keep every step.",
    _rule,
    default="error",
    type=_RULES,
)
_FILL_GAPS = Option("fill_gaps", "Give missing values to what no file has.", bool, default=False)
STEP = Step(200, [_CONCAT_DIM, _OVERLAP, _FILL_GAPS], derives=False)
