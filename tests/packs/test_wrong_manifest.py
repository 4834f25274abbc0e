import json
import shutil
from pathlib import Path

import pytest

import gridtool
from gridtool.errors import DamageError
from gridtool.store.manifest import write_document


def test_pixels_of_another_shape_than_the_manifest_says(tmp_path):
    pack = shutil.copytree(Path(__file__).parents[1] / "released/pack-2/samples.pack", tmp_path / "a.pack")
    text = json.dumps(json.loads((pack / "gridtool.json").read_text()))
    write_document(pack, json.loads(text.replace('"resize": [3, 2]', '"resize": [3, 7]')))
    with pytest.raises(DamageError, match=r"a\.pack.* does not fit"), gridtool.open_pack(pack) as samples:
        list(samples)
