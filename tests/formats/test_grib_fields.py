"""Finding and decoding the fields of GRIB files, held to ecCodes reading them by itself."""

import os
import pickle
import subprocess
import sys
import threading
from datetime import datetime, timedelta
from pathlib import Path

import eccodes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.grib import decoding
from gridtool.formats.grib.array import FieldArray
from gridtool.formats.grib.fields import read_part
from gridtool.formats.grib.library import calling
from gridtool.formats.grib.scan import FIELD, scan
from gridtool.formats.grib.sections import reader
from gridtool.io.places import SourceFile

GAP = 1e30
RAMP = np.arange(35.0).reshape(5, 7)
editions = pytest.mark.parametrize("edition", [1, 2])


def message(values=RAMP, edition=2, time=datetime(2021, 3, 4, 6), **keys):
    handle = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
    rows, columns = values.shape
    settings = {
        "Ni": columns,
        "Nj": rows,
        "dataDate": int(f"{time:%Y%m%d}"),
        "dataTime": int(f"{time:%H%M}"),
        "missingValue": GAP,
        "bitmapPresent": int(np.isnan(values).any()),
    }
    packing = keys.pop("packingType", "grid_simple")
    for key, value in (settings | {"bitsPerValue": 16} | keys).items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, np.nan_to_num(values, nan=GAP).ravel())
    if packing != "grid_simple":
        eccodes.codes_set(handle, "packingType", packing)
    data = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return data


def reference(data):
    handle = eccodes.codes_new_from_message(data)
    eccodes.codes_set(handle, "missingValue", GAP)
    values = eccodes.codes_get_values(handle)
    eccodes.codes_release(handle)
    return np.where(values == GAP, np.nan, values).astype("f4")


def written(folder, *parts, name="a.grib"):
    (folder / name).write_bytes(b"".join(parts))
    return SourceFile(folder / name)


def array_of(file, grid=None):
    found = scan(file)
    return FieldArray(
        found.fields, [file], dict(enumerate(found.headers)), grid or (found.headers[0].points,)
    )


def sections_of(data):
    at, found = 16, {}
    while at < len(data) - 4:
        section = found[data[at + 4]] = data[at : at + int.from_bytes(data[at : at + 4])]
        at += len(section)
    return found


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) :]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from([(1, "grid_simple"), (2, "grid_simple"), (2, "grid_ccsds")]),
    bits=st.sampled_from([*range(1, 26), 32]),
    decimal=st.sampled_from([0, 0, 0, -3, -1, 1, 2, 5, 23]),
    mean=st.sampled_from([0, 1e-9, -1, 273.15, 101325, -3e12]),
    spread=st.sampled_from([1e-3, 0.7, 40, 1e4]),
    columns=st.integers(2, 40),
    has_gaps=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_unpacking_in_numpy_gives_the_bits_of_eccodes(
    kind, bits, decimal, mean, spread, columns, has_gaps, seed
):
    values = mean + spread * (abs(mean) or 1) * np.random.default_rng(seed).normal(size=(3, columns))
    values[1, 1] = np.nan if has_gaps else mean
    data = message(values, kind[0], packingType=kind[1], bitsPerValue=bits)
    at = 8 + 26 if kind[0] == 1 else data.index(sections_of(data)[5]) + 17
    data = patched(data, at, (abs(decimal) + 0x8000 * (decimal < 0)).to_bytes(2))
    out = np.empty((1, values.size), "f4")
    assert decoding.unpack(np.frombuffer(data, "u1")[None], decoding.packing_of(reader(data)), out)
    assert out.tobytes() == reference(data).tobytes()


@pytest.mark.parametrize(
    ("edition", "packing"),
    [
        (1, "simple"),
        (1, "second_order"),
        *((2, it) for it in ("simple", "ccsds", "jpeg", "png", "complex", "complex_spatial_differencing")),
    ],
)
def test_gaps_are_nan_and_9999_is_a_value(tmp_path, edition, packing):
    values = np.where(RAMP % 4 == 1, np.nan, 9991 + RAMP)
    values = np.tile(values, (4, 4))  # ecCodes cannot write a smaller PNG
    data = message(values, edition, packingType=f"grid_{packing}")
    if "complex" in packing and not np.array_equal(reference(data), values.ravel(), equal_nan=True):
        pytest.skip("older ecCodes cannot write complex packing with a bitmap")
    np.testing.assert_array_equal(array_of(written(tmp_path, data), values.shape).read()[0], values)


@editions
def test_many_small_messages_of_mixed_packing_equal_eccodes(tmp_path, edition):
    random, parts = np.random.default_rng(0), []
    times = [datetime(1999, 12, 30) + timedelta(hours=13 * step) for step in range(150)]
    for step, time in enumerate(times):
        values = random.normal(step, 1 + step, RAMP.shape) * (step % 11 > 0)
        values.flat[random.choice(35, step % 3 * (step % 2 + 1), replace=False)] = np.nan
        parts.append(message(values, edition, time, bitsPerValue=(12, 12, 16, 28, 12)[step % 5]))
    file = written(tmp_path, *(it + bytes(step % 4) for step, it in enumerate(parts)))
    found, array = scan(file), array_of(file, (5, 7))
    assert found.fields["time"].tolist() == times
    assert len(found.headers) == 1
    expected = np.stack([reference(it) for it in parts]).reshape(-1, 5, 7)
    np.testing.assert_array_equal(array.read(), expected)
    box = (slice(3, 90), slice(1, 3), slice(2, 7))
    np.testing.assert_array_equal(array.read(box), expected[box])


@editions
def test_a_header_gives_the_valid_time_of_each_of_its_fields(tmp_path, edition):
    runs = [datetime(2020, 2, 27) + timedelta(hours=12 * it) for it in range(10)]
    parts = [
        message(RAMP, edition, run, stepType="accum", stepRange=f"0-{end}") for run in runs for end in (6, 48)
    ]
    found = scan(written(tmp_path, *parts))
    assert [it.get("endStep", int) for it in found.headers] == [6, 48]
    assert found.fields["header"].tolist() == [0, 1] * 10
    for header, hours in zip(found.headers, (6, 48), strict=True):
        valid = datetime.strptime(
            f"{header.get('validityDate')}{header.get('validityTime'):04}", "%Y%m%d%H%M"
        )
        assert valid - header.time.item() == timedelta(hours=hours)
        assert header.get("noSuchKey") is None


def test_monthly_forecasts_keep_the_date_that_their_keys_depend_on(tmp_path):
    keys = {"setLocalDefinition": 1, "localDefinitionNumber": 12}
    runs = [datetime(2021, month, 1) for month in (3, 4)]
    found = scan(written(tmp_path, *(message(RAMP, 1, it, **keys) for it in runs)))
    assert [it.time.item() for it in found.headers] == runs


def test_a_spectral_header_says_so(tmp_path):
    samples = [eccodes.codes_grib_new_from_samples(f"sh_ml_grib{edition}") for edition in (1, 2)]
    found = scan(written(tmp_path, *map(eccodes.codes_get_message, samples)))
    assert [it.get("gridType") for it in found.headers] == ["sh", "sh"]


def test_several_fields_in_one_message_may_share_a_bitmap(tmp_path):
    values = np.where(RAMP % 5 == 0, np.nan, RAMP)
    fields = [sections_of(message(values + n, parameterNumber=n)) for n in range(3)]
    fields[1][6] = b"\0\0\0\6\6\xfe"
    kept = ((1, 3, 4, 5, 6, 7), (4, 5, 6, 7), (3, 4, 5, 6, 7))
    body = b"".join(field[it] for field, numbers in zip(fields, kept, strict=True) for it in numbers)
    file = written(tmp_path, (b"GRIB\0\0\0\2" + (len(body) + 20).to_bytes(8) + body + b"7777") * 10)
    assert [it.get("parameterNumber") for it in scan(file).headers] == [0, 1, 2]
    np.testing.assert_array_equal(array_of(file, (5, 7)).read(), [values + n for n in range(3)] * 10)


def test_bulletin_headers_and_padding_are_skipped(tmp_path):
    gaps = [b"****0000077779****\nGRIB data follow\r\r\n", bytes(70_000), b"\r\r\n\3\1\r\r\n042\r\r\n", b""]
    parts = [gap + message(RAMP + n, 1 + n % 2) for n, gap in enumerate(gaps)]
    file = written(tmp_path, *parts, b"\r\r\n\3")
    np.testing.assert_array_equal(array_of(file, (5, 7)).read(), [RAMP + n for n in range(4)])


def test_grib_1_over_8_megabytes(tmp_path):
    eccodes.codes_gribex_mode_on()  # else ecCodes spells a length out up to 16 MB
    try:
        data = message(np.arange(1500 * 1500.0).reshape(1500, 1500), 1, bitsPerValue=32)
    finally:
        eccodes.codes_gribex_mode_off()
    assert int.from_bytes(data[4:7]) != len(data)
    np.testing.assert_array_equal(array_of(written(tmp_path, data, data)).read(), [reference(data)] * 2)


@pytest.mark.parametrize("copies", [1, 9])
def test_alternating_rows_are_turned(tmp_path, copies):
    stored = RAMP.copy()
    stored[1::2] = RAMP[1::2, ::-1]
    file = written(tmp_path, message(stored, alternativeRowScanning=1) * copies)
    np.testing.assert_array_equal(array_of(file, (5, 7)).read(), [RAMP] * copies)


def test_a_table_spans_files_and_absent_fields_are_nan(tmp_path):
    files = [written(tmp_path, message(RAMP + n), message(RAMP - n), name=f"{n}.grib") for n in (1, 2)]
    table = np.zeros((2, 3), FIELD)
    for number, file in enumerate(files):
        table[number, ::2] = scan(file).fields
        table["file"][number, ::2] = number
    array = pickle.loads(pickle.dumps(FieldArray(table, files, {0: scan(files[0]).headers[0]}, (5, 7))))
    np.testing.assert_array_equal(array.read(), [[RAMP + n, RAMP * np.nan, RAMP - n] for n in (1, 2)])
    written(tmp_path, message(), name="2.grib")
    with pytest.raises(GridtoolError, match=r"2\.grib"):
        array.read()


@editions
@pytest.mark.parametrize("before", [1, 20])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda it: it[:2],
        lambda it: it[:10],
        lambda it: it[:-1],
        lambda it: it[:-30] + it * 20,
        lambda it: patched(it, 0, b"GRIP") + it * 20,
        lambda it: patched(it, 7, b"\3") + it * 20,
        lambda it: it[:-4] + b"7077" + it * 20,
        lambda it: patched(it, 8 if it[7] == 1 else 17, b"\0\0\3") + it * 20,
    ],
)
def test_a_cut_or_corrupt_message_is_named_by_its_offset(tmp_path, edition, before, spoil):
    data = message(edition=edition)
    with pytest.raises(DamageError, match=rf"a\.grib .* offset {before * len(data)}:"):
        scan(written(tmp_path, data * before, spoil(data)))


@pytest.mark.parametrize("packing", ["simple", "ccsds"])
def test_damaged_values_stop_only_the_reads_that_want_them(tmp_path, packing):
    data = message(packingType=f"grid_{packing}")
    bad = patched(data, data.index(sections_of(data)[5]) + 5, (34).to_bytes(4))
    array = array_of(written(tmp_path, data * 9, bad, data), (5, 7))
    np.testing.assert_array_equal(array.read((slice(0, 9), slice(0, 5), slice(0, 7))), [RAMP] * 9)
    with pytest.raises(DamageError, match=rf"offset {9 * len(data)}: it has 34 values for 35 points"):
        array.read()


@pytest.mark.parametrize(
    ("packing", "section", "at"),
    [
        ("complex_spatial_differencing", 5, 31),
        ("complex_spatial_differencing", 5, 48),
        ("jpeg", 7, 15),
        ("png", 7, 41),
    ],
)
def test_damage_that_would_crash_eccodes_is_an_error(tmp_path, packing, section, at):
    data = message(np.tile(RAMP, (4, 4)), packingType=f"grid_{packing}")
    bad = patched(data, data.index(sections_of(data)[section]) + at, b"\xff")
    with pytest.raises(DamageError, match=f"offset {len(data)}:"):
        array_of(written(tmp_path, data, bad)).read()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_for_calls_into_eccodes():
    started, done = threading.Event(), []

    def call():
        with calling():
            started.set()
            threading.Event().wait(0.05)
            done.append(True)

    (thread := threading.Thread(target=call)).start()
    started.wait()
    if not (child := os.fork()):
        os._exit(0 if done else 1)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_converting_does_not_wait_for_xarray_to_load(tmp_path):
    written(tmp_path, *(message(time=datetime(2021, 3, day)) for day in (1, 2)))
    script = "import sys, gridtool; gridtool.convert('a.grib', 'a.zarr'); sys.exit('xarray' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("at", [6, 8])
@pytest.mark.parametrize(
    ("sample", "packing"),
    [
        ("regular_ll_sfc_grib1", None),
        ("regular_gg_sfc_grib1", None),
        ("polar_stereographic_sfc_grib1", None),
        ("regular_ll_sfc_grib1", "grid_second_order"),
    ],
)
def test_a_wild_grid_size_is_refused_where_grib_1_does_not_count_its_values(tmp_path, sample, packing, at):
    handle = eccodes.codes_grib_new_from_samples(sample)
    for key in ("DxInMetres", "DyInMetres") if "polar" in sample else ():
        eccodes.codes_set(handle, key, 5000)
    values = np.arange(eccodes.codes_get(handle, "numberOfPoints")) // 9 * float(bool(packing))
    if packing:
        eccodes.codes_set(handle, "bitsPerValue", 16)
    eccodes.codes_set_values(handle, values)
    if packing:
        eccodes.codes_set(handle, "packingType", packing)
    data = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    assert len(read_part(Path(written(tmp_path, data).path)).table) == 1
    bad = patched(data, 8 + int.from_bytes(data[8:11]) + at, b"\xf0")
    with pytest.raises(DamageError, match="offset 0:"):
        read_part(Path(written(tmp_path, bad, name="b.grib").path))


def test_a_wild_truncation_is_refused_in_grib_1(tmp_path):
    data = eccodes.codes_get_message(eccodes.codes_grib_new_from_samples("sh_sfc_grib1"))
    bad = patched(data, 8 + int.from_bytes(data[8:11]) + 6, (4000).to_bytes(2) * 3)
    with pytest.raises(DamageError, match="offset 0:"):
        read_part(Path(written(tmp_path, bad).path))
