"""Forked processes that run one function for any thread. They inherit it, so it need not pickle."""

import ctypes
import gc
import mmap
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from gridtool.errors import GridtoolError
from gridtool.runtime.mailbox import Mailbox

# How often each side looks whether the other lives. A socket cannot tell, since any fork may hold its end.
_WATCH_S = 0.2
_PR_SET_PDEATHSIG = 1
# The next call waits at the process, which would otherwise idle while threads wake each other and pickle.
_SLOTS = 2


class WorkerError(GridtoolError):
    """A process died, or a value could not travel to it or back."""

    fatal_call: tuple[Any, ...] | None = None  # what it died in, which may be another thread's call


class Workers:
    """Make it before the threads that call it, whose locks a fork would inherit."""

    def __init__(self, function: Callable[..., object], count: int) -> None:
        self._owner = os.getpid()
        self._all: list[_Worker] = []
        self._room = threading.Condition()
        try:
            for _ in range(count):
                self._all.append(worker := _Worker())
                worker.start(function)
        except BaseException:
            self.close()
            raise

    def call(self, *arguments: object) -> Any:
        with self._room:
            while not (worker := max(self._all, key=lambda it: len(it.free))).free:
                self._room.wait()
            slot = worker.free.pop()
        try:
            return worker.call(slot, arguments)
        finally:
            with self._room:
                worker.free.append(slot)
                self._room.notify()

    def kill(self) -> None:
        """Calls that are under way then raise. A later fork of the owner leaves the processes alone."""
        if os.getpid() == self._owner:
            # All before any wait, since a large program's memory takes a while to release.
            for worker in [it for it in self._all if it.kill()]:
                worker.reap(0)

    def close(self) -> None:
        self.kill()
        for worker in self._all:
            worker.close()


class _Slot:
    """Holds one call, and then its answer."""

    def __init__(self) -> None:
        self.mailbox = Mailbox()
        self.bell, self.its_bell = socket.socketpair()
        self.bell.settimeout(_WATCH_S)
        self.its_bell.settimeout(None)
        self.arguments: tuple[object, ...] | None = None

    def has_answer(self) -> bool:
        with suppress(TimeoutError, ConnectionError):
            return bool(self.bell.recv(1))
        return False

    def close(self) -> None:
        for it in self.mailbox, self.bell, self.its_bell:
            it.close()


class _Worker:
    def __init__(self) -> None:
        self._slots = [_Slot() for _ in range(_SLOTS)]
        self.free = list(range(_SLOTS))
        self._orders, self._its_orders = socket.socketpair()  # the numbers of slots
        self._its_orders.settimeout(None)
        self._serving = mmap.mmap(-1, 1)  # the number of the slot that it took last
        self._pid, self._fate = 0, ""
        self._fatal_call: tuple[object, ...] | None = None
        self._reaping = threading.RLock()

    def start(self, function: Callable[..., object]) -> None:
        parent, is_main = os.getpid(), threading.current_thread() is threading.main_thread()
        _flush()  # or both would print it
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
                self._pid = os.fork()
            if not self._pid:
                self._serve(function, parent, is_main)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for it in self._its_orders, *(slot.its_bell for slot in self._slots):
            it.close()

    def call(self, number: int, arguments: tuple[object, ...]) -> Any:
        slot = self._slots[number]
        _post(slot.mailbox, arguments)
        slot.arguments = arguments
        with suppress(ConnectionError):
            self._orders.send(bytes([number]))
        while not slot.has_answer():
            if fate := self.reap(os.WNOHANG):
                error = WorkerError(f"a worker process {fate}")
                error.fatal_call = self._fatal_call
                raise error
        slot.arguments = None
        is_error, value = slot.mailbox.get()
        if is_error:
            raise value
        return value

    def kill(self) -> bool:
        """Whether it was still alive."""
        with self._reaping:
            if is_alive := bool(self._pid) and not self.reap(os.WNOHANG):
                os.kill(self._pid, signal.SIGKILL)
            return is_alive

    def close(self) -> None:
        self._orders.close()
        self._its_orders.close()
        for slot in self._slots:
            slot.close()

    def reap(self, options: int) -> str:
        """How the process ended, if it has."""
        with self._reaping:
            try:
                if not self._fate and (ended := os.waitpid(self._pid, options))[0]:
                    self._fate = _fate(os.waitstatus_to_exitcode(ended[1]))
            except ChildProcessError:  # the program reaps its children itself
                self._fate = "ended"
            if self._fate and not self._fatal_call:
                self._fatal_call = self._slots[self._serving[0]].arguments
            return self._fate

    def _serve(self, function: Callable[..., object], parent: int, is_main: bool) -> NoReturn:
        """Never returns, since the callers' frames and exit handlers are the parent's."""
        code = 1
        try:
            gc.freeze()  # the parent's garbage is not for us to finalise
            _leave_signals()
            _end_with(parent, is_main)
            while order := self._its_orders.recv(1):
                self._serving[0], slot = order[0], self._slots[order[0]]
                try:
                    _post(slot.mailbox, (False, function(*slot.mailbox.get())))
                except Exception as error:
                    slot.mailbox.put((True, _portable(error)))
                _flush()
                slot.its_bell.send(b".")
        except SystemExit as exit:
            code = exit.code if isinstance(exit.code, int) else 1
        finally:
            os._exit(code)


def _post(mailbox: Mailbox, value: object) -> None:
    try:
        mailbox.put(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise WorkerError(f"a value cannot pass between processes ({error})") from None


def _fate(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed, perhaps for want of memory"
    return f"died ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _leave_signals() -> None:
    """Ctrl-C is the parent's to act on. So is whatever it handles, such as a scheduler's warning."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if number == signal.SIGINT or (callable(signal.getsignal(number)) and number != signal.SIGCHLD):
            signal.signal(number, lambda *_: None)  # SIG_IGN would pass on to the programs that we run


def _end_with(parent: int, is_main: bool) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_S)
        os._exit(1)

    # This ends even a call that never lets `watch` run, but it goes by the thread that forked.
    if sys.platform == "linux" and is_main:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=watch, daemon=True).start()


class _Bare:
    """Unpickles as the error, without calling an `__init__` that takes other arguments than it passes on."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        return _bare, (type(self._error), self._error.args), vars(self._error)


def _bare(kind: type[Exception], arguments: tuple[object, ...]) -> Exception:
    return kind.__new__(kind, *arguments)


def _portable(error: Exception) -> object:
    """With its traceback as a note, and of its own type if that can be pickled."""
    error.add_note("In the worker process:\n" + "".join(traceback.format_exception(error)).rstrip())
    for form in error, _Bare(error):
        with suppress(Exception):
            if str(pickle.loads(pickle.dumps(form))) == str(error):
                return form
    substitute = RuntimeError(f"{type(error).__name__}: {error}")
    plain = {name: it for name, it in vars(error).items() if isinstance(it, int | str) or name == "__notes__"}
    vars(substitute).update(plain)
    return substitute
