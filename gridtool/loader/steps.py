"""The user's code for each sample, `transform` and `augment`, on the calling thread or on processes."""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import thread_time
from typing import TYPE_CHECKING, Literal

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.io.stamp import note
from gridtool.loader.samples import Augment, Batch, Sample, Transform, collate, duplicate
from gridtool.loader.skipping import attempt
from gridtool.loader.source import Sighted, blame, sighted
from gridtool.loader.stats import LoaderStats
from gridtool.runtime.permutation import seed_key

if TYPE_CHECKING:
    from gridtool.runtime.workers import Workers

Step = Literal["transform", "augment", "batch"]


@dataclass
class Steps:
    transform: Transform | None
    augment: Augment | None
    seed: int
    is_cached: bool
    skips: bool
    processes: int
    _workers: "Workers | None" = None
    _is_worker: bool = False

    @contextmanager
    def running(self) -> Iterator[Callable[[], None]]:
        """For one pass, so that the processes see the program as it is now. Gives what interrupts them."""
        if not (self.processes and (self.transform or self.augment)):
            yield lambda: None
            return
        from gridtool.runtime.workers import Workers

        workers = self._workers = Workers(self._serve, self.processes)
        try:
            yield workers.kill
        finally:
            workers.close()

    def run(
        self, steps: Sequence[Step], indices: list[int], samples: list[Sample], epoch: int, stats: LoaderStats
    ) -> Batch:
        """A sample for each index, or their batch if that is the last step."""
        if not (steps := [it for it in steps if it == "batch" or getattr(self, it)]):
            return samples
        if self._workers is None or steps == ["batch"]:
            return self._run_here(steps, indices, samples, epoch, stats)
        from gridtool.runtime.workers import WorkerError

        try:
            result, work = self._workers.call(steps, indices, samples, epoch)
        except WorkerError as error:
            steps, indices = (error.fatal_call or (steps, indices))[:2]
            where = f"in {steps[0]} of samples {np.array2string(np.array(indices), threshold=8)}"
            raise WorkerError(f"{error}, {where}; without `processes`, threads do the work") from None
        stats.add_work(work)
        note(result.sightings)
        return result.value

    def _serve(
        self, steps: list[Step], indices: list[int], samples: list[Sample], epoch: int
    ) -> tuple[Sighted, LoaderStats]:
        self._is_worker, torch = True, sys.modules.get("torch")
        if torch and torch.get_num_threads() > 1:
            torch.set_num_threads(1)  # its pool of threads did not survive the fork
        result = sighted(self._run_here, steps, indices, samples, epoch, stats := LoaderStats())
        if not torch and "torch" in sys.modules:  # a step has just imported it, so it was not seeded
            return self._serve(steps, indices, samples, epoch)
        return result, stats

    def _run_here(
        self, steps: list[Step], indices: list[int], samples: list[Sample], epoch: int, stats: LoaderStats
    ) -> Batch:
        for step in steps:
            with stats.timing(step):
                if step == "batch":
                    return collate(samples)
                start, call = thread_time(), self._caller(step, epoch)
                if self.skips:
                    call = partial(attempt, call, stats)
                samples = [call(index, it) for index, it in zip(indices, samples, strict=True)]
                stats.steps_cpu_s += thread_time() - start
        return samples

    def _caller(self, step: Step, epoch: int) -> Callable[[int, Sample], Sample]:
        transform = self.transform if step == "transform" else None
        augment, seed, is_worker = self.augment, self.seed, self._is_worker
        # What is cached must not depend on the epoch in which it happened to be made.
        words = seed, step, 0 if self.is_cached and step == "transform" else epoch
        is_own = self.is_cached and not is_worker

        def call(index: int, sample: Sample) -> Sample:
            if is_worker:
                _seed_globals(seed_key(*words, index))
            try:
                # The sample may be a value that the dataset or the transform keeps.
                if transform:
                    sample = transform(duplicate(sample))
                elif augment:
                    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(epoch, index)))
                    sample = augment(sample if is_own else duplicate(sample), rng)
            except Exception as error:
                blame(error, step, index)
                raise
            if sample is None:
                raise GridtoolError(f"{step} returned None for sample {index}; it must return the sample")
            return sample

        return call


def _seed_globals(key: int) -> None:
    """Each gets another seed, since all three are the Mersenne Twister and would give the same numbers."""
    random.seed(key)
    np.random.seed(key % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(key >> 32)
