"""Many independent jobs, in this process or handed to Dask."""

import logging
import os
import pickle
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

import jax

from jaxtask._core import progress
from jaxtask._core.errors import InputError, cause_of, require_at_least

T = TypeVar("T")

_MOST_WORKERS = 256
_NO_DASK = "needs an extra: pip install 'jaxtask[dask]'."
# Dask's defaults suit many small tasks: its environment slows XLA's large buffers, a job that waits at a
# worker is blamed for its death, and images mapped from disk would count against a limit on memory.
_LOCAL_CLUSTER = {"distributed.nanny.pre-spawn-environ": {}, "distributed.scheduler.worker-saturation": 1.0}
_WORKER = {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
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
    work: Callable[..., T], jobs: Mapping[str, tuple[Any, ...]], place: Place
) -> tuple[dict[str, T], dict[str, Exception]]:
    """``work(*job)`` of each named job, and the errors of those that failed, both in the jobs' order.

    No failure stops the others; a bug is raised once they have ended. A job whose worker dies starts again on
    another, so it must be able to resume.
    """
    if place.workers and not find_spec("distributed"):
        _log.warning("Running in one process, since --workers %s", _NO_DASK)
        place = Place()
    outcomes: dict[str, Any] = {}
    for name, outcome in _here(work, jobs) if place == Place() or not jobs else _on_dask(work, jobs, place):
        outcomes[name] = outcome
        state = f"failed: {cause_of(outcome) or repr(outcome)}" if isinstance(outcome, Exception) else "done"
        _log.info("%d of %d, %s: %s", len(outcomes), len(jobs), name, state)
    errors = {name: outcomes[name] for name in jobs if isinstance(outcomes[name], Exception)}
    for error in errors.values():
        if cause_of(error) is None:
            raise error
    return {name: outcomes[name] for name in jobs if name not in errors}, errors


def _here(work: Callable[..., Any], jobs: Mapping[str, tuple[Any, ...]]) -> Iterator[tuple[str, Any]]:
    for name, job in jobs.items():
        _log.info("Starting %s", name)
        try:
            outcome = work(*job)
        except Exception as error:
            outcome = error
            if cause_of(error):  # Its frames would keep the run's arrays on the device.
                traceback.clear_frames(error.__traceback__)
        yield name, outcome


def _on_dask(
    work: Callable[..., Any], jobs: Mapping[str, tuple[Any, ...]], place: Place
) -> Iterator[tuple[str, Any]]:
    import cloudpickle
    from distributed import KilledWorker, as_completed

    with _client(place, len(jobs)) as client:
        # As a task, the data reaches each worker once, and is made again if its only holder dies.
        shared = client.submit(pickle.loads, cloudpickle.dumps((work, dict(jobs))), pure=False)
        names = {client.submit(partial(_on_worker, name), shared, pure=False): name for name in jobs}
        for future in as_completed(names, loop=client.loop):
            if future.cancelled():
                raise ConnectionError("The scheduler was lost. Repeat the command to resume.")
            error = future.exception()
            if isinstance(error, KilledWorker):
                error = OSError("Each worker that took it died, perhaps for lack of memory.")
            yield names[future], error or future.result()


def _on_worker(name: str, shared: tuple[Callable[..., Any], Mapping[str, tuple[Any, ...]]]) -> Any:
    work, jobs = shared
    progress.job.set(name)
    try:
        return work(*jobs[name])
    except jax.errors.JaxRuntimeError as error:  # Its status would not survive the journey.
        raise (OSError(cause) if (cause := cause_of(error)) else error) from None


@contextmanager
def _client(place: Place, jobs: int) -> Iterator[Any]:
    import dask
    from distributed import Client, Nanny, Scheduler, SpecCluster

    with ExitStack() as stack:
        cluster: Any = place.scheduler
        if place.workers:
            stack.enter_context(dask.config.set(_LOCAL_CLUSTER))
            private = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
            workers = {
                number: {"cls": Nanny, "options": {**private, **_WORKER, "env": env}}
                for number, env in enumerate(_environments(min(place.workers, jobs)))
            }
            scheduler = {"cls": Scheduler, "options": private}
            cluster = stack.enter_context(SpecCluster(workers, scheduler, silence_logs=logging.CRITICAL))
        try:
            client = stack.enter_context(Client(cluster, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"Could not join the scheduler {cluster}: {error}. Give its address, as in tcp://HOST:8786."
            ) from error
        if not client.nthreads():
            _log.info("Waiting for the cluster's first worker.")
        yield client


def _environments(workers: int) -> list[dict[str, str]]:
    """Each worker sees one GPU, in turn, and takes its memory only as it needs it."""
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        gpus = visible.split(",")
    else:
        gpus = [str(device.local_hardware_id) for device in jax.local_devices() if device.platform == "gpu"]
    own = [{"CUDA_VISIBLE_DEVICES": gpu.strip()} for gpu in gpus] or [{}]
    return [{"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **own[i % len(own)]} for i in range(workers)]
