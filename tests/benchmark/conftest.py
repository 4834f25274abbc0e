import gc
from contextlib import nullcontext

import pytest

from gridtool.benchmark.trial import Trial


class Here:
    """Runs trials as their own process would."""

    def __call__(self, name):
        result = getattr(self.trial, name)()
        return [it.copy() for it in result] if name == "values" else result

    def send(self, trial: Trial):
        self.trial = trial

    def receive(self):
        self.trial.rehearse()


@pytest.fixture
def one_process(monkeypatch):
    """Spares a test the second that each method's process takes to import its libraries."""
    monkeypatch.setattr("gridtool.benchmark.run.isolated", lambda: nullcontext(Here()))
    gc.freeze()  # trials collect often
    yield
    gc.unfreeze()
