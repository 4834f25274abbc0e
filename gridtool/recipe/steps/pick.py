"""`--vars`, `--drop` and `--rename`, which apply to each file as it is opened."""

from functools import partial

from gridtool.options import names, pairs
from gridtool.recipe.option import Option
from gridtool.recipe.step import Step


def _new_name(name: str) -> str:
    if not name or "/" in name or "," in name:
        raise ValueError(name)
    return name


_names = partial(Option, parse=names, default=[], metavar="A,B", names_things=True)
_RENAME = Option(
    "rename",
    "Rename variables and dimensions, before joining.",
    partial(pairs, "--rename", parse=_new_name, example="valid_time=time"),
    {},
    "OLD=NEW",
    names_things=True,
    merge=lambda stored, given, dim: stored | given,
)
_VARS = _names("vars", "Keep these variables and their coordinates.")
STEP = Step(100, [_VARS, _names("drop", "Leave these variables out."), _RENAME], derives=False)
