"""Many independent jobs, in this process or handed to Dask."""

import asyncio
import inspect
import logging
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import jax

from jaxtask._core import progress
from jaxtask._core.errors import InputError, cause_of, require_at_least
from jaxtask.training.together import Steps, finished, side_by_side

_MOST_WORKERS = 256
_SECONDS_WITHOUT_WORKERS = 120
_NO_DASK = "needs an extra: pip install 'jaxtask[dask]'."
_LOST = "The scheduler was lost. Repeat the command to resume."
# Dask's defaults suit many small tasks: its environment slows XLA's large buffers, and images mapped from
# disk would count against a limit on memory.
_CONFIG: dict[str, Any] = {
    "distributed.nanny.pre-spawn-environ": {},
    "distributed.admin.large-graph-warning-threshold": "1TB",
}
_PRIVATE = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
_WORKER = {**_PRIVATE, "nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Place:
    """Where jobs run: on ``workers`` new local processes, on the cluster of a ``scheduler``, or else here."""

    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        require_at_least(self, workers=1)
        if self.workers and self.workers > _MOST_WORKERS:
            raise InputError(
                f"One machine takes at most {_MOST_WORKERS} workers. For more, give --scheduler."
            )
        if self.workers and self.scheduler:
            raise InputError("Give --workers to start a cluster or --scheduler to join one, not both.")
        if self.scheduler and not find_spec("distributed"):
            raise InputError(f"Joining a cluster {_NO_DASK}")


def run_all(
    work: Callable[..., Any], jobs: Mapping[str, tuple[Any, ...]], place: Place
) -> tuple[dict[str, Any], dict[str, Exception]]:
    """``work(*job)`` of each named job, and the errors of those that failed, both in the jobs' order.

    No failure stops the others; a bug is raised once they have ended. A job whose worker dies starts again on
    another, so it must be able to resume. Work that trains ``stepwise`` shares this process's devices.
    """
    if place.workers and not find_spec("distributed"):
        _log.warning("Running in one process, since --workers %s", _NO_DASK)
        place = Place()
    outcomes: dict[str, Any] = {}
    for name, outcome in _on_dask(work, jobs, place) if jobs and place != Place() else _here(work, jobs):
        outcomes[name] = outcome
        state = f"failed: {cause_of(outcome) or repr(outcome)}" if isinstance(outcome, Exception) else "done"
        _log.info("%d of %d, %s: %s", len(outcomes), len(jobs), name, state)
    errors = {name: outcomes[name] for name in jobs if isinstance(outcomes[name], Exception)}
    for error in errors.values():
        if cause_of(error) is None:
            raise error
    return {name: outcomes[name] for name in jobs if name not in errors}, errors


def _steps_of(work: Callable[..., Any], arguments: tuple[Any, ...]) -> Steps[Any]:
    result = work(*arguments)
    return (yield from result) if inspect.isgenerator(result) else result


def _here(work: Callable[..., Any], jobs: Mapping[str, tuple[Any, ...]]) -> Iterator[tuple[str, Any]]:
    return side_by_side({name: _steps_of(work, job) for name, job in jobs.items()})


def _on_dask(
    work: Callable[..., Any], jobs: Mapping[str, tuple[Any, ...]], place: Place
) -> Iterator[tuple[str, Any]]:
    """Each job's name and its result or error, as it ends.

    Dask blames every task that a dying worker holds. So a job is handed over only when a worker is free, and
    shares no task with another.
    """
    import cloudpickle

    waiting, running, workers = list(jobs), dict[Any, str](), min(place.workers or 0, len(jobs))
    with _client(workers, place.scheduler) as client:
        last_seen, ended = time.monotonic(), threading.Event()
        if not (workers or _workers_of(client)):
            _log.info("Waiting for the cluster to have a worker.")
        while waiting or running:
            if (alive := _workers_of(client)) < workers:  # This replaces any that is gone for good.
                client.cluster.scale(workers)
            if alive:
                last_seen = time.monotonic()
            elif workers and time.monotonic() - last_seen > _SECONDS_WITHOUT_WORKERS:
                lost = OSError("The workers died, and no new one would start. Repeat the command to resume.")
                yield from ((name, lost) for name in (*running.values(), *waiting))
                return
            while waiting and len(running) < max(alive, 1):  # One that waits makes an adaptive cluster grow.
                job = cloudpickle.dumps((name := waiting.pop(0), work, jobs[name]))
                running[future := client.submit(_on_worker, job, pure=False)] = name
                future.add_done_callback(lambda _: ended.set())
            ended.wait(timeout=1)
            ended.clear()
            for future in [future for future in running if future.done()]:
                yield running.pop(future), _outcome(future)


def _workers_of(client: Any) -> int:
    with suppress(OSError):
        if client.status == "running":
            return len(client.nthreads())
    raise ConnectionError(_LOST)


def _outcome(future: Any) -> Any:
    from distributed import KilledWorker

    if future.cancelled():
        raise ConnectionError(_LOST)
    if isinstance(error := future.exception(), KilledWorker):
        return OSError("Each worker that took it died, perhaps for lack of memory.")
    return error or future.result()


def _on_worker(job: bytes) -> Any:
    name, work, arguments = pickle.loads(job)
    progress.job.set(name)
    try:
        return finished(_steps_of(work, arguments))
    except jax.errors.JaxRuntimeError as error:  # Its status would not survive the journey.
        raise (OSError(cause) if (cause := cause_of(error)) else error) from None


@contextmanager
def _client(workers: int, scheduler: str | None) -> Iterator[Any]:
    import dask
    from distributed import Client

    with dask.config.set(_CONFIG), _local_cluster(workers) if workers else nullcontext(scheduler) as cluster:
        try:
            client = Client(cluster, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"Could not join the scheduler {cluster}: {error}. Give its address, as in tcp://HOST:8786."
            ) from error
        with client:
            yield client


def _local_cluster(workers: int) -> Any:
    """Workers that each see one GPU, in turn, and take its memory only as they need it."""
    from distributed import Nanny, Scheduler, SpecCluster

    in_turn = asyncio.Lock()

    class PinningNanny(Nanny):
        """Dask sets a worker's environment only after importing the user's script, which may start JAX."""

        async def instantiate(self) -> Any:
            async with in_turn:
                with patch.dict(os.environ, self.env):  # The new process inherits it.
                    return await super().instantiate()

    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        gpus = visible.split(",")
    else:
        gpus = [str(device.local_hardware_id) for device in jax.local_devices() if device.platform == "gpu"]
    specs = {}
    for number in range(workers):
        env = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)].strip()} if gpus else {}
        env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        specs[number] = {"cls": PinningNanny, "options": {**_WORKER, "env": env}}
    return SpecCluster(specs, {"cls": Scheduler, "options": _PRIVATE}, silence_logs=logging.CRITICAL)
