"""An ensemble's headers are looked up by halves, which must say what ecCodes says of each whole message."""

from itertools import product

import pytest

from gridtool.formats.grib.fields import read_part
from tests.formats.grib_messages import aloft, decoded, write


@pytest.mark.parametrize("template", [0, 1, 8, 11])
def test_each_field_has_its_own_name_level_member_and_lead(tmp_path, template):
    members = [{"number": it} for it in (0, 3, 255)] if template in (1, 11) else [{}]
    steps = ["0-6", "6-300"] if template > 1 else ["0", "300"]
    messages = [
        aloft(name, level, productDefinitionTemplateNumber=template, **member, stepRange=step)
        for name, level, member, step in product("tu", (500, 850), members, steps)
    ]
    part = read_part(tmp_path / write(tmp_path / "ensemble.grib", messages))
    for message, header in zip(messages, part.table["header"], strict=True):
        found = part.products[header]
        assert found.traits[-1] == ("parameter", f"param{decoded(message, 'paramId')[0]}")
        assert (found.level_type, found.position.level) == ("isobaricInhPa", decoded(message, "level")[0])
        assert found.is_member == (template in (1, 11))
        assert found.position.number == (decoded(message, "number")[0] if found.is_member else 0)
        leads = [3600 * decoded(message, key)[0] for key in ("startStep", "endStep")]
        assert [found.start.seconds, found.end.seconds] == leads
