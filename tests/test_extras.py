"""A missing library is an error that names its extra, and a command that installs all of that extra."""

import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from gridtool import GridtoolError
from gridtool.extras import EXTRAS, require


def test_extras_are_those_of_the_project():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    assert {
        extra: [Requirement(it).name for it in libraries]
        for extra, libraries in project["optional-dependencies"].items()
        if extra not in ("test", "lint")
    } == EXTRAS


def test_error_names_the_extra_and_all_its_libraries(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    with pytest.raises(GridtoolError, match=r"^a bucket needs the extra 'cloud'; pip install boto3 obstore$"):
        require("obstore.store", "a bucket")
