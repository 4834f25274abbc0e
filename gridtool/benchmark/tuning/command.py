"""The `convert` command that makes a layout, as a shell needs it written."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path


def convert_command(
    sources: Sequence[str], paths: Sequence[Path], options: Mapping[str, object]
) -> list[str]:
    """`sources` are as the user gave them, globs and all; `paths` are what they matched."""
    dest = f"{paths[0].resolve().stem}-tuned.zarr" if len(paths) == 1 else "tuned.zarr"
    files = [f"./{name}" if name.startswith("-") else name for name in (*sources, dest)]
    return ["gridtool", "convert", *files, *_flags(options)]


def _flags(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        if isinstance(value, list):
            value = ",".join(value)
        if value != "":
            yield flag if value is True else f"{flag}={value}"
