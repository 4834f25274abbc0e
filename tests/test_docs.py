"""The manual's examples run, page by page, and the manual covers the whole command line."""

import re
import shlex
import shutil
import tarfile
from pathlib import Path

import click
import numpy as np
import pytest

import gridtool
from gridtool.cli import cli
from tests.formats import grib_messages
from tests.servers import S3
from tests.support import field, write_netcdf

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# It fetches its own inputs, and has its own test.
WALKTHROUGH = ROOT / "docs/walkthrough.md"
LEVELS = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]

# These install things or need a SLURM cluster.
SKIPPED_PROGRAMS = {"pip", "make"}
SKIPPED_IMPORT = "dask_jobqueue"
# These take too long, so their options are only parsed.
PARSED_COMMANDS = {"bench", "tune"}


def write_era5(path, start, steps, time="time", level="level"):
    variables = {
        time: (time, np.arange(start, start + steps), {"units": "hours since 2020-01-01"}),
        level: (level, LEVELS, {"units": "hPa"}),
        "latitude": ("latitude", np.linspace(80, -80, 9), {"units": "degrees_north"}),
        "longitude": ("longitude", np.arange(16) * 22.5, {"units": "degrees_east"}),
    }
    for seed, name in enumerate(["t2m", "u10", "v10", "msl", "tp"]):
        variables[name] = (f"{time} latitude longitude", field(steps, 9, 16, seed=seed))
    for seed, name in enumerate("ztuvr"):
        variables[name] = (f"{time} {level} latitude longitude", field(steps, len(LEVELS), 9, 16, seed=seed))
    write_netcdf(path, variables)


def write_repository(path, source):
    import icechunk
    import xarray

    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(path))
    session = repository.writable_session("main")
    with xarray.open_dataset(source, engine="netcdf4") as dataset:
        dataset[["t2m"]].to_zarr(session.store, consolidated=False)
    repository.create_tag("v1", session.commit("Add t2m"))


def write_gfs(folder):
    folder.mkdir()
    for run, step in [(0, 0), (0, 6), (6, 0), (6, 6)]:
        when = {"dataTime": 100 * run, "step": step}
        messages = [grib_messages.aloft("t", level, **when) for level in (500, 850)]
        messages.append(grib_messages.field(**when, shortName="2t"))
        grib_messages.write(folder / f"{run:02}z.f{step:03}.grib2", messages)


def write_shard(path):
    pytest.importorskip("PIL.Image").new("RGB", (8, 8)).save("000001.jpg")
    Path("000001.cls").write_text("7")
    Path("000001.json").write_text("{}")
    with tarfile.open(path, "w") as tar:
        for suffix in ("cls", "jpg", "json"):
            tar.add(f"000001.{suffix}")


@pytest.fixture
def inputs(page, tmp_path, monkeypatch):
    """A working folder with the files that the manual takes a reader to have, and nothing gridtool wrote."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    for folder in ("era5", "parts", "shards"):
        Path(folder).mkdir()
    names = ("valid_time", "pressure_level") if "FuXi" in page.read_text() else ()
    write_era5("era5.nc", 0, 48)
    if "train-*.tar" in page.read_text():
        write_shard("train-0.tar")
    if "gfs/" in page.read_text():
        write_gfs(Path("gfs"))
    if "theirs.icechunk" in page.read_text():
        write_repository("theirs.icechunk", "era5.nc")
    write_era5("era5/day1.nc", 0, 24)
    write_era5("era5/day2.nc", 24, 24, *names)
    shutil.make_archive("download", "zip", "era5")
    rows = "".join(f"{n},{n / 4},{n % 7 / 7},{n % 3 / 3},{n % 2}\n" for n in range(600))
    for name in ("table.csv", "parts/1.csv", "parts/2.csv"):
        Path(name).write_text(f"c1,c2,x1,x2,label\n{rows}")
    for name in ("corpus.jsonl", "shards/1.jsonl", "shards/2.jsonl"):
        Path(name).write_text("".join(f'{{"id": {n}}}\n' for n in range(1500)))
    shutil.copytree(ROOT / "sample_data", "sample_data")


@pytest.fixture
def buckets(page, inputs, monkeypatch):
    if not any("s3://" in code for _, code in blocks(page)):
        yield
        return
    server = S3()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    client = server.client()
    for name in ("archive", "training"):
        client.create_bucket(Bucket=name)
    for path in Path("era5").iterdir():
        client.put_object(Bucket="archive", Key=str(path), Body=path.read_bytes())
    yield
    server.close()


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_shell(code):
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
    for program, *words in filter(None, lines):
        if program in SKIPPED_PROGRAMS:
            continue
        assert program == "gridtool", f"cannot run {program}"
        if words[0] in PARSED_COMMANDS:
            cli.get_command(None, words[0]).make_context(words[0], words[1:])
        else:
            assert not cli.main(words, standalone_mode=False), words


def run_page(page):
    """Gives the names that its Python blocks have set."""
    namespace = {}
    for language, code in blocks(page):
        if language == "sh":
            run_shell(code)
        elif SKIPPED_IMPORT not in code:
            if "import torch" in code:
                pytest.importorskip("torch", reason="the blocks above the one that needs PyTorch have run")
            exec(compile(code, f"a block of {page.name}", "exec"), namespace)
    return namespace


@pytest.mark.parametrize(
    "page", [it for it in PAGES if blocks(it) and it != WALKTHROUGH], ids=lambda it: it.name
)
def test_examples_run(page, buckets):
    run_page(page)


def commands(group=cli, prefix=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield f"{prefix}{name}", command
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")


def flags(command):
    options = [
        it
        for it in command.get_params(click.Context(command, help_option_names=[]))
        if isinstance(it, click.Option)
    ]
    return {flag for it in options for flag in it.opts + it.secondary_opts}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


MANUAL = "\n".join(page.read_text() for page in PAGES)
COMMANDS = dict(commands())


@pytest.mark.parametrize("name", COMMANDS)
def test_command_and_its_options_are_in_the_manual(name):
    assert f"gridtool {name}" in MANUAL
    assert flags(COMMANDS[name]) - flags_in(MANUAL) == set()


def test_manual_names_only_options_that_exist():
    known = {"--help", "--version"}.union(*map(flags, COMMANDS.values()))
    assert flags_in(MANUAL) - known == set()


def test_every_public_name_is_in_the_manual():
    assert [name for name in gridtool.__all__ if not re.search(rf"(gridtool\.|`){name}\b", MANUAL)] == []


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_fits_80_columns_uncut(name, capsys):
    cli.main([*name.split(), "--help"], "gridtool", standalone_mode=False, terminal_width=78)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("Usage")
    assert [line for line in lines if len(line) > 80 or re.search(r"[a-z]\.\.\.$", line)] == []


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert [it.name for it in others if f"(docs/{it.name})" not in readme.read_text()] == []
