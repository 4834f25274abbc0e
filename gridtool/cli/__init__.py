"""The command line: one module a command, each a thin wrapper over the library function of its name."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from gridtool import __version__
from gridtool.cli.output import note, notes
from gridtool.errors import GridtoolError

COMMANDS = (
    "convert",
    "index",
    "bench",
    "info",
    "plot",
    "rows",
    "verify",
    "protect",
    "tune",
    "pack",
    "cache",
    "sample",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"gridtool.cli.{cmd_name}").command if cmd_name in COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gridtool")
def cli() -> None:
    """Make large datasets fast to read, and prove it.

    \b
      gridtool convert era5.nc era5.zarr
      gridtool index corpus.jsonl
      gridtool bench era5.nc
    """


def main() -> NoReturn:
    # gridtool multiplies no matrices, and idle BLAS threads spin on the cores it needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage. Searching them, at the start and at exit, takes 30 ms.
    gc.set_threshold(200_000)
    status: str | int | None = 2
    with suppress(OSError):  # from printing an error, as on a full disk
        status = _run()
    gc.freeze()
    sys.exit(status)


def _run() -> str | int | None:
    """The command's exit status."""
    status: str | int | None = 2
    try:
        status = cli.main(prog_name="gridtool", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "gridtool"
        note(f"{error.format_message()} See '{command} --help'.", "error")
    except GridtoolError as error:
        note(str(error), "error")
    except OSError as error:
        note(f"{error.filename}: {error.strerror}" if error.filename else str(error), "error")
        notes(getattr(error, "__notes__", ()))
    except (click.Abort, KeyboardInterrupt) as error:
        with suppress(OSError):
            note("interrupted", label="gridtool")
            notes(getattr(error.__cause__ or error, "__notes__", ()))
            sys.stdout.flush()
        # Python would first wait for any thread whose request to a bucket has stalled.
        os._exit(130)
    except SystemExit as stop:
        # click and rich exit 1 when a reader such as `head` closes the pipe. Here 1 means a failed check.
        status = 141 if stop.code == 1 else stop.code
    return status


def program() -> NoReturn:
    """`main` as a process of its own, which skips the 10 to 25 ms that Python takes to free its modules."""
    # Python gives None for a stream that the caller has closed.
    sys.stdout, sys.stderr = (it or open(os.devnull, "w") for it in (sys.stdout, sys.stderr))  # noqa: SIM115
    statuses: list[int] = []

    # Registered first, so it runs after threads have ended and every library has cleaned up.
    @atexit.register
    def leave() -> None:
        for stream in sys.stdout, sys.stderr:
            try:
                stream.flush()
            except (OSError, ValueError):  # it is full or closed
                statuses[:] = [it or 2 for it in statuses]
        if statuses:
            os._exit(statuses[0])

    try:
        main()
    except SystemExit as stop:
        if not isinstance(stop.code, str):
            statuses.append(stop.code or 0)
        raise
