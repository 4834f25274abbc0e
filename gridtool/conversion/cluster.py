"""Run a conversion's tasks on a `dask.distributed` cluster. Each runs the same engine as a local run."""

import pickle
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager
from typing import Any, TypeAlias, TypeVar

from gridtool.conversion.budget import Machine
from gridtool.conversion.engine import Engine, PartWriter, Task, Wanted
from gridtool.conversion.plan import Route
from gridtool.errors import GridtoolError, UnreachableError
from gridtool.extras import require
from gridtool.io.atomic import flush
from gridtool.io.source import Location
from gridtool.model.boxes import Box, shape_of
from gridtool.model.dataset import Dataset
from gridtool.recipe.scan import Spread
from gridtool.store.staging import Finished
from gridtool.version import __version__

T = TypeVar("T")
R = TypeVar("R")

_BYTES_PER_FILE = 10_000
_CONNECT_S, _FIRST_WORKER_S = 10, 600
# One runs and the next is ready. More would only wait, while another worker might be idle.
_TASKS_A_WORKER = 2
# A task has all of its worker's threads and memory, so a worker runs one at a time.
_one_at_a_time = threading.Lock()

DaskClient: TypeAlias = Any  # distributed is an extra, and loaded late


@contextmanager
def connect(address: str) -> Iterator["Cluster"]:
    require("distributed", "--scheduler")
    import distributed

    try:
        client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError):
        raise GridtoolError(f"--scheduler {address}: no Dask scheduler answers there") from None
    with client, _losses_named(client):
        yield Cluster(client, address)


def spread_over(address: str, paths: Sequence[Location], opened: ExitStack) -> tuple[Spread, list[Location]]:
    """A cluster's `map`, for as long as `opened` lasts, and the paths as its workers find them."""
    cluster, found = opened.enter_context(connect(address)), [it.absolute() for it in paths]
    cluster.check_sees(found[:1] + found[-1:])
    return cluster.map, found


@contextmanager
def _losses_named(client: DaskClient) -> Iterator[None]:
    import distributed

    try:
        yield
    except distributed.KilledWorker:
        raise UnreachableError("a task killed every worker that tried it; lower --max-memory") from None
    except Exception as error:
        # What a client that has lost its scheduler raises depends on the call and on the moment.
        is_cut = isinstance(error, distributed.comm.core.CommClosedError | CancelledError)
        if client.status == "running" and not is_cut:
            raise
        raise UnreachableError("the connection to the Dask scheduler was lost; run again to resume") from None


class Cluster:
    def __init__(self, client: DaskClient, address: str) -> None:
        self._client = client
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_S)
        except TimeoutError:
            raise GridtoolError(f"--scheduler {address} has had no worker for {_FIRST_WORKER_S} s") from None
        # Sent as source text, since a worker without gridtool could not unpickle a function of it.
        versions = client.run(eval, "__import__('gridtool').__version__", on_error="return")
        if odd := [worker for worker, version in versions.items() if version != __version__]:
            raise GridtoolError(f"--scheduler: the worker {odd[0]} needs gridtool {__version__} installed")

    def machine(self, dataset: Dataset) -> Machine:
        """What the smallest worker has, once it holds the description of `dataset`."""
        each = list(self._client.run(_describe_worker).values())
        return Machine(
            max(it.resident_bytes for it in each) + _BYTES_PER_FILE * len(dataset.files),
            min(it.available_bytes for it in each),
            min(it.cores for it in each),
        )

    def check_sees(self, paths: Sequence[Location]) -> None:
        for worker, hidden in self._client.run(_hidden, paths).items():
            if hidden:
                advice = "use a shared file system or a bucket"
                raise GridtoolError(f"the worker {worker} cannot see {hidden[0]}; {advice}")

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        futures = self._client.map(function, list(items), pure=False)
        while futures:
            with _losses_named(self._client):
                result = futures.pop(0).result()
            yield result

    def write(
        self, work: Engine[Finished], writer: PartWriter
    ) -> Generator[tuple[Task, Finished], None, None]:
        """In place of `work.run()`. The routes travel once, and each task carries only a name and boxes."""
        import distributed

        routes, progress = work.routes, work.progress
        # As a task rather than scattered data, it can be made again for a worker that replaces a lost one.
        job = self._client.submit(pickle.loads, pickle.dumps((routes, writer)), pure=False)
        batches = (it for name, route in routes.items() for it in _batches(name, route, work.wanted))
        running: Any = distributed.as_completed(loop=self._client.loop)  # type: ignore[no-untyped-call]
        assigned: dict[object, str | None] = {}
        done, total = 0, sum(it.nbytes(it.source.shape) for it in routes.values())
        while True:
            with _losses_named(self._client):
                for worker, batch in zip(self._free_places(assigned.values()), batches, strict=False):
                    # Dask would fill the worker that holds `job`, so it chooses only if ours is lost.
                    where = {"workers": [worker], "allow_other_workers": True} if worker else {}
                    future = self._client.submit(_write_batch, job, *batch, pure=False, **where)
                    assigned[future] = worker
                    running.add(future)
                if not assigned:
                    return
                del assigned[future := next(running)]
                results = future.result()
            for task, finished in results:
                done += routes[task.name].nbytes(shape_of(task.part))
                yield task, finished
            if progress:
                progress(done, total)

    def _free_places(self, taken: Iterable[str | None]) -> list[str | None]:
        """A worker for each task that can be handed out now, idle ones first. None if all are lost."""
        load, workers = Counter(taken), list(self._client.nthreads()) or [None]
        return [worker for depth in range(_TASKS_A_WORKER) for worker in workers if load[worker] <= depth]


def _batches(name: str, route: Route, wanted: Wanted) -> Iterator[tuple[str, Box, set[str]]]:
    """A region at a time or, where nothing is staged, a few parts for each of the worker's threads."""
    regions = route.regions().grouped(2 * route.workers if route.stage == "none" else 1)
    for region in regions.tiles():
        tasks = (Task(name, part) for part in route.parts(region).tiles())
        if own := {str(task) for task in tasks if wanted(task)}:
            yield name, region, own


def _write_batch(
    job: tuple[dict[str, Route], PartWriter], name: str, region: Box, tasks: set[str]
) -> list[tuple[Task, Finished]]:
    routes, writer = job
    engine = Engine({name: routes[name]}, writer, lambda task: str(task) in tasks, writer.output.spill_folder)
    with _one_at_a_time, closing(engine.run(within=region)) as results:
        finished = list(results)
        if finished:
            task, last = finished[-1]
            finished[-1] = task, last._replace(changes=writer.output.hand_over())
    # On a network file system, only the machine that wrote a file can flush it.
    for key in {extent.key for _, it in finished for extent in it.extents}:
        if (path := writer.output.root / key).exists():
            flush(path)
    return finished


def _describe_worker(dask_worker: Any) -> Machine:
    import gridtool.formats.netcdf.source  # noqa: F401  (its libraries count towards the memory in use)

    own, limit = Machine.here(), dask_worker.memory_manager.memory_limit
    # Dask pauses a worker at 80% of its limit.
    room = int(0.8 * limit) - own.resident_bytes if limit else own.available_bytes
    return Machine(own.resident_bytes, min(own.available_bytes, room), dask_worker.state.nthreads)


def _hidden(paths: Sequence[Location]) -> list[Location]:
    return [path for path in paths if not path.exists()]
