"""Typed records hold all that Python's JSON does, and spell it alike."""

import json

import numpy as np
import pytest

from gridtool.store.content import StoredVariable
from gridtool.store.typed import from_json, to_json


def test_a_record_keeps_big_integers_and_lone_surrogates():
    attrs = {"\udcff": "\ud800é", "count": {"json": 2**80}, "small": {"json": 1e-7}}
    variable = StoredVariable((np.str_("x\udc80"),), "int8", attrs)
    text = json.dumps({"dims": ["x\udc80"], "dtype": "int8", "attrs": attrs}).encode() + b"\n"
    assert to_json(variable) == text
    assert from_json(text, StoredVariable) == variable


@pytest.mark.parametrize("dims", ["[1]", "null", "[" * 100_000], ids=["item", "list", "nesting"])
def test_what_does_not_fit_is_a_short_value_error(dims):
    with pytest.raises(ValueError, match=r"^.{1,200}(\$\.dims|nested)"):
        from_json(f'{{"dims": {dims}, "dtype": "int8", "attrs": {{}}}}', StoredVariable)
