"""Kills, a full disk and a rival run, at any file operation of a command. Every run is a fork."""

import ctypes
import errno
import gc
import itertools
import os
import pickle
import random
import re
import resource
import select
import shlex
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

from gridtool import GridtoolError
from gridtool.cli import main
from gridtool.io import lock
from gridtool.io.places import location, open_tree
from gridtool.io.remote.client import Url
from gridtool.runtime import forks

_CHANGES = {f"os.{it}" for it in ("mkdir", "rename", "remove", "rmdir", "link", "truncate", "chmod", "utime")}
_UNAUDITED = ("write", "pwrite", "fsync", "posix_fallocate")
_NO_ROOM = re.compile("No space left|File too large|no room")
_RIVAL = re.compile("another|other writer|was replaced")
REFUSED = "refused"


@dataclass(frozen=True)
class Writer:
    """Steps are command lines or functions. They run in a folder with `in`, `out`, `cache` and `tmp`."""

    before: list
    step: str | Callable
    read: Callable  # what a reader sees
    same_bytes: bool = True  # as an undisturbed run writes in `out`
    may_refuse: bool = False  # whether a reader may be sent away from an old result until the rerun
    rival: str | None = None  # what a second run does, if not the same
    always: tuple = ()  # its sample, if not random: mishaps, each at the last operation that fits a pattern
    prefix: str | None = None  # in a bucket, which starts empty and stands for `out`


def fork(work):
    """Start `work`, and return a function that waits for its result. That is None if it died."""
    theirs, ours = os.pipe()
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            _forget_fork()
            try:
                result = work()
            except BaseException:
                result = AssertionError(traceback.format_exc())
            with open(ours, "wb") as pipe:
                pickle.dump(result, pipe)
        finally:
            os._exit(0)
    os.close(ours)

    def wait():
        with open(theirs, "rb") as pipe:
            data = pipe.read()
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL, -signal.SIGXFSZ)
        if isinstance(result := pickle.loads(data) if data else None, AssertionError):
            raise result
        return result

    return wait


def _forget_fork():
    """The parent only imports polars, so that has no threads for a fork to lose."""
    forks._inherited_polars[:] = [False]


def run(step):
    """The exit status, and what went to standard error."""
    said, sink = os.pipe()
    os.dup2(sink, 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.set_blocking(said, False)
    status, text = 0, b""
    try:
        if callable(step):
            step()
        else:
            command, _, output = step.partition(" > ")
            if output:
                os.dup2(os.open(output, os.O_WRONLY | os.O_TRUNC), 1)
            sys.argv = ["gridtool", *shlex.split(command)]
            main()
    except SystemExit as stop:
        status = stop.code or 0
    except GridtoolError as error:
        status, text = 2, f"error: {error}".encode()
    except OSError as error:
        assert callable(step) and error.filename
        status, text = 2, f"error: {error.filename}: {error.strerror}".encode()
    with suppress(BlockingIOError):
        text += os.read(said, 1 << 16)
    return status, text.decode()


def disturbed(step, point=None, mishap=None):
    """Run `step`, with `mishap` before its file operation number `point`. Also gives all those operations."""
    numbers, seen, pid = itertools.count(), [], os.getpid()
    sys.dont_write_bytecode = True

    def note(what):
        if os.getpid() == pid:
            seen.append(what)
            if next(numbers) == point:
                mishap()

    def audit(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and arguments[0] != os.devnull
        if writes or (event in _CHANGES and not (event == "os.mkdir" and os.path.isdir(arguments[0]))):
            note(f"{event} {arguments[0]}")

    def noting(function, *arguments):
        note(function.__name__)
        return None if function.__name__ == "fsync" else function(*arguments)  # no power is cut here

    for name in filter(partial(hasattr, os), _UNAUDITED):
        setattr(os, name, partial(noting, getattr(os, name)))
    Url.write = lambda url, request, write=Url.write: (note(f"request {url}"), write(url, request))
    sys.addaudithook(audit)
    status, text = run(step)
    pid = None  # an audit hook cannot be removed
    return status, text, seen


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_while_writing():
    """The system cuts short the next write of any length, even a library's own, and ends the process."""
    ctypes.CDLL(None).signal(signal.SIGXFSZ, None)  # its default action, which Python sets only on one thread
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))


def fill_disk():
    """Files can still be made, but nothing can be written to them."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def use_up_inodes():
    def refuse(event, arguments):
        makes = event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT)
        if makes and not isinstance(arguments[0], int) and not os.path.lexists(arguments[0]):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), os.fspath(arguments[0]))

    sys.addaudithook(refuse)


def _files(folder):
    return {str(it): it.is_file() and it.read_bytes() for it in Path(folder).rglob("*")}


def _objects(prefix):
    tree = open_tree(location(prefix))
    return {key: tree.read(key) for key in tree.sizes()}


def _empty(prefix):
    tree = open_tree(location(prefix))
    tree.delete(tree.sizes())


def _litter():
    return {str(it) for it in Path().rglob(".*")} | set(_files("tmp"))


class Trial:
    """A writer, and what it finds and leaves when nothing disturbs it."""

    def __init__(self, writer, folder):
        self.writer, self._start, self._work = writer, folder / "start", folder / "work"
        for name in ("in", "out", "cache", "tmp"):
            (self._work / name).mkdir(parents=True)
        self._enter()
        for status, text in self._learning(lambda: list(map(run, writer.before))):
            assert not status, text
        shutil.copytree(self._work, self._start)
        self.sources = {name: data for name, data in _files("in").items() if not name.endswith(".gidx")}
        self.old = self._learning(self._read)
        self._reset()
        (status, text, self.operations), self.new, self.files = self._learning(
            lambda: (disturbed(writer.step), self._read(), self._written())
        )
        assert not status, text
        self.hidden = _litter()
        assert self.new != REFUSED

    def _enter(self):
        os.chdir(self._work)
        os.environ["XDG_CACHE_HOME"], tempfile.tempdir = str(self._work / "cache"), str(self._work / "tmp")

    def _reset(self):
        shutil.rmtree(self._work)
        shutil.copytree(self._start, self._work)
        self._enter()
        if self.writer.prefix:  # a process that has used a bucket cannot hand it to its forks
            fork(partial(_empty, self.writer.prefix))()

    def _written(self):
        return _objects(self.writer.prefix) if self.writer.prefix else _files("out")

    @staticmethod
    def _learning(work):
        """Import what it needed, which spares all later forks the time."""
        result, modules = fork(lambda: (work(), list(sys.modules)))()
        # Icechunk 2 starts its threads as it is imported, and a fork would lose them.
        for name in (it for it in modules if "icechunk" not in it):
            with suppress(ImportError):
                name in sys.modules or import_module(name)
        gc.freeze()
        return result

    def _read(self):
        try:
            return self.writer.read()
        except (GridtoolError, FileNotFoundError):
            return REFUSED

    def _recover(self):
        """A reader sees one whole result, and a rerun leaves what an undisturbed run does."""
        lock.BLANK_S = 0  # no other run is alive
        allowed = [self.old, self.new, *[REFUSED] * self.writer.may_refuse]
        assert (seen := self._read()) in allowed, f"a reader sees {str(seen)[:60]}"
        status, text, _ = disturbed(self.writer.step)
        assert not status, f"the rerun says {text}"
        self._check_finished()

    def _check_finished(self):
        assert self._read() == self.new, "the result is wrong"
        assert self.sources.items() <= _files("in").items(), "a source has changed"
        assert not (litter := _litter() - self.hidden), f"litter: {sorted(litter)}"
        assert not self.writer.same_bytes or self._written() == self.files, "the bytes differ"

    def killed(self, point, how=die):
        fork(partial(disturbed, self.writer.step, point, how))()
        fork(self._recover)()

    def cut_short(self, point):
        self.killed(point, die_while_writing)

    def full(self, point, how=fill_disk):
        status, text, _ = fork(partial(disturbed, self.writer.step, point, how))()
        if status:
            errors = [it for it in text.splitlines() if not it.startswith(("note:", "warning:"))]
            assert status == 2 and len(errors) == 1 and _NO_ROOM.search(errors[0]), f"{status}: {text}"
            assert "Errno" not in text, f"no file is named: {text}"
        else:
            assert fork(self._read)() == self.new, "it claims success"
        fork(self._recover)()

    def out_of_inodes(self, point):
        self.full(point, use_up_inodes)

    def rivalled(self, point):
        """One run stands still at `point`, until a second has ended or has to wait for it."""
        steps = self.writer.step, self.writer.rival or self.writer.step
        (stopped, stop), (resumed, resume) = os.pipe(), os.pipe()

        def stand_still():
            os.close(stop)
            select.select([resumed], [], [], 2)

        def rival():
            sleep, write = time.sleep, os.write
            time.sleep = lambda seconds: (write(resume, b"."), sleep(seconds / 10))
            return disturbed(steps[1])

        first = fork(partial(disturbed, self.writer.step, point, stand_still))
        os.close(stop)
        os.read(stopped, 1)
        try:
            second = fork(rival)()
        finally:
            os.write(resume, b".")
            ended = first()
            for end in (stopped, resumed, resume):
                os.close(end)
        refusals = [text for status, text, _ in (ended, second) if status]
        assert len(refusals) < 2 and all(_RIVAL.search(it) for it in refusals), refusals
        if self.writer.rival:
            done = [step for step, (status, *_) in zip(steps, (ended, second), strict=True) if not status]
            assert fork(self._read)() in map(self._after, itertools.permutations(done)), "a run is lost"
        else:
            fork(self._check_finished)()

    def _after(self, steps):
        self._reset()
        for step in steps:
            fork(partial(disturbed, step))()
        return fork(self._read)()

    def faults(self, mishap, points):
        for point in points:
            self._reset()
            try:
                getattr(self, mishap)(point)
            except AssertionError as error:
                yield f"{mishap} at {point} ({self.operations[point]}): {error}"


MISHAPS = ("killed", "cut_short", "full", "out_of_inodes", "rivalled")


def faults_of(writer, folder, seed=None):
    """Call this in a fresh process. It tries every mishap at every operation, or with a `seed`, a sample."""
    warnings.simplefilter("ignore", DeprecationWarning)  # of forks
    trial = Trial(writer, folder)
    pairs = list(itertools.product(MISHAPS, range(len(trial.operations))))
    if seed is not None:
        pairs = [] if writer.always else [random.Random(seed).choice(pairs)]
        for mishap, pattern in writer.always:
            pairs.append((mishap, max(n for n, it in enumerate(trial.operations) if re.search(pattern, it))))
    return [fault for mishap, point in pairs for fault in trial.faults(mishap, [point])]
