"""Tuples and dicts of arrays as datasets, and lists of numbers in batches."""

from collections import namedtuple

import numpy as np
import pytest

from gridtool import GridtoolError, Loader

Pair = namedtuple("Pair", "x y")
X, Y = np.arange(60).reshape(20, 3), np.arange(20)


@pytest.mark.parametrize("options", [{}, {"cache": "1MB"}, {"shuffle": True}, {"shuffle": "blocks"}])
@pytest.mark.parametrize("labels", [Y, Y.tolist()])
def test_arrays_of_equal_length_are_rows(options, labels):
    batches = list(Loader({"pair": Pair(X, labels), "both": (labels, X)}, 8, **options))
    assert [len(it["pair"].y) for it in batches] == [8, 8, 4]
    assert sorted(np.concatenate([it["pair"].y for it in batches])) == Y.tolist()
    for batch in batches:
        rows, same = batch["both"]
        assert np.array_equal(batch["pair"].x, X[rows]) and np.array_equal(same, X[rows])


def test_tensors_are_rows():
    torch = pytest.importorskip("torch")
    loader = Loader((torch.from_numpy(X), Y), 8, shuffle=True)
    assert [torch.equal(x, torch.from_numpy(X[y])) for x, y in loader] == [True] * 3
    assert loader.state_dict() == Loader((X, Y), shuffle=True).state_dict() | {"epoch": 1}


def test_columns_that_do_not_match_are_named():
    with pytest.raises(GridtoolError, match=r"\['x'\] has 20 rows and \['y'\] has 19"):
        Loader({"x": X, "y": Y[1:]})
    with pytest.raises(GridtoolError, match="'name' is a str"):
        Loader({"x": X, "name": "a" * 20})


def test_a_tuple_of_samples_and_a_dict_by_number_stay_samples():
    assert list(Loader(("ab", "cd"), 2)) == list(Loader({0: "ab", 1: "cd"}, 2)) == [["ab", "cd"]]
    ((x, y),) = Loader(((X[0], 0), (X[1], 1)), 2)
    assert (x.tolist(), y.tolist()) == (X[:2].tolist(), [0, 1])


@pytest.mark.parametrize(
    ("lists", "dtype"),
    [([[1, 2**62 + 1], [3, 4]], "i8"), ([[[1, 2]], [[3, 4]]], "i8"), ([[1, 0.5], [2, 3]], "f8")],
)
def test_lists_of_numbers_are_stacked(lists, dtype):
    (batch,) = Loader([{"ids": (it,)} for it in lists], 2)
    assert (batch["ids"][0].dtype, batch["ids"][0].tolist()) == (dtype, lists)


@pytest.mark.parametrize(
    "lists", [[[1], [2, 3]], [[], []], [["1"], ["2"]], [[1], [None]], [[2**63], [-1]], [[2**60 + 1], [0.5]]]
)
def test_lists_that_no_array_holds_stay_lists(lists):
    (batch,) = Loader(lists, 2)
    assert type(batch) is list and batch == lists
