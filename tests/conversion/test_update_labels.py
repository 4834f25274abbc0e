"""After an update, a level, member or forecast date is still true of the values that it labels."""

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from tests.conversion.test_update import field, held, saved, update


def test_a_new_channel_brings_its_levels_and_keeps_them(tmp_path):
    store, files = tmp_path / "s.raw", []
    aloft = field([0, 1], "c").expand_dims(plev=[500, 850], axis=1)
    for source in field([0, 1], "a"), field([0, 1], "b").assign_coords(level=850), aloft:
        files.append(saved(tmp_path, source))
        gridtool.convert(files[-1], store, update=True, stack=list(source))
    with pytest.raises(GridtoolError, match="level of b differs"):
        update(store, field([0, 1], "b", seed=1).assign_coords(level=500), stack="b")
    assert (held(store).level_b, held(store).plev.values.tolist()) == (850, [500, 850])
    assert gridtool.verify(store, against=files).problems == []


@pytest.mark.parametrize("options", [{}, {"stack": "a"}], ids=str)
@pytest.mark.parametrize("levels", [[850], [850, 500]], ids=str)
def test_a_level_that_varies_in_time_is_not_replaced_by_another(tmp_path, levels, options):
    def files(levels, seed):
        return [field([hour], "a", seed).assign_coords(level=it) for hour, it in enumerate(levels)]

    update(store := tmp_path / "s.raw", *files([500, 850], 0), **options)
    with pytest.raises(GridtoolError, match="level differs"):
        update(store, *files(levels, 1), **options)
    update(store, *files([500, 850][: len(levels)], 2), **options)
    assert (held(store).level.values.tolist(), held(store)["data" if options else "a"][0].min()) == (
        [500, 850],
        200,
    )


def test_a_new_channel_beside_a_level_that_varies_in_time(tmp_path):
    files = [field([hour], "a").assign_coords(level=it) for hour, it in enumerate([500, 850])]
    update(store := tmp_path / "s.raw", *files, stack="a")
    with pytest.raises(GridtoolError, match="level differs"):
        update(store, field([0, 1], "b").assign_coords(level=300), stack="b")
    update(store, *(it.rename(a="b") for it in files), stack="b")
    assert (held(store).level.values.tolist(), held(store).channel.values.tolist()) == (
        [500, 850],
        ["a", "b"],
    )


def test_a_label_stays_true_of_the_channels_that_are_not_given(tmp_path):
    def run(names, day):
        return field([0, 1], names).assign_coords(run=np.datetime64(f"2019-12-{day}", "ns"))

    update(store := tmp_path / "s.raw", run("ab", 30), stack="a,b")
    with pytest.raises(GridtoolError, match=r"run differs.*also describes b"):
        update(store, run("a", 31), stack="a")
    update(store, run("ab", 31), stack="a,b")
    assert (held(store).run.dt.day == 31).all()


def test_a_track_may_be_revised(tmp_path):
    for heights in [5, 6], [7, 8]:
        track = field([0, 1], "a").isel(y=0, x=0, drop=True).assign_coords(height=("time", heights))
        update(store := tmp_path / "s.raw", track)
    assert held(store).height.values.tolist() == [7, 8]


@pytest.mark.parametrize("order", [1, -1])
def test_channels_of_one_level_and_of_several_join_a_stack(tmp_path, order):
    store, files = tmp_path / "s.raw", [saved(tmp_path, field([0, 1], "a"))]
    gridtool.convert(files[0], store, update=True, stack="a")
    several = field([0, 1], "c").expand_dims(level=[300, 700], axis=1)
    for source in [field([0, 1], "b").assign_coords(level=500), several][::order]:
        files.append(saved(tmp_path, source))
        gridtool.convert(files[-1], store, update=True, stack=list(source))
    assert (held(store).level_b, held(store).level.values.tolist()) == (500, [300, 700])
    assert gridtool.verify(store, against=files[1]).problems == []


def test_a_newer_run_need_not_bring_a_static_channel(tmp_path):
    def run(hours, day):
        return field(hours, "a", day).assign_coords(run=np.datetime64(f"2019-12-{day}", "ns"))

    mask = field([0], "b").squeeze("time", drop=True)
    update(store := tmp_path / "s.raw", run([0, 1], 30).assign(b=mask.b), stack="a,b")
    update(store, run([1, 2], 31), stack="a")
    assert held(store).run.dt.day.values.tolist() == [30, 31, 31]


@pytest.mark.parametrize("hours", [[0], [0, 1]], ids=str)
def test_a_member_is_not_replaced_by_another_but_a_cycle_is(tmp_path, hours):
    def files(label, values):
        return [field([h], "a", it).assign_coords({label: it}) for h, it in enumerate(values)]

    for label in "member", "cycle":
        update(tmp_path / f"{label}.raw", *files(label, [1, 2]))
    with pytest.raises(GridtoolError, match="member differs"):
        update(tmp_path / "member.raw", *files("member", [2, 1][: len(hours)]))
    update(tmp_path / "cycle.raw", *files("cycle", [2, 1][: len(hours)]))
    assert held(tmp_path / "cycle.raw").cycle[0] == 2
