"""Arrays are split as `json` reads them, wherever the blocks end."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridtool.errors import DamageError
from gridtool.text.json_array import array_lines

TEXTS = st.text('a\\",[]{} \né', max_size=4)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS, lambda it: st.lists(it) | st.dictionaries(TEXTS, it), max_leaves=5
)


def split(data, step):
    blocks = (data[at : at + step] for at in range(0, len(data), step))
    return [json.loads(it) for it in b"".join(array_lines(blocks, "a.json")).splitlines()]


@settings(max_examples=25)
@given(st.lists(VALUES, max_size=4), st.sampled_from([None, 0, 2]), st.integers(3, 70))
def test_sound_arrays(values, indent, step):
    assert split(json.dumps(values, indent=indent, ensure_ascii=False).encode(), step) == values


@pytest.mark.parametrize("data", [b"[1,]", b'[{"a": 1},\n]\n', b"[,]", b"[ [], 2 , ]", b"[   ,1]"])
def test_a_comma_without_an_element(data):
    for step in range(1, len(data) + 1):
        with pytest.raises(DamageError, match="a comma too many"):
            split(data, step)
