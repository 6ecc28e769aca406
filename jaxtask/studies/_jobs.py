"""Many independent jobs, in this process or handed to Dask."""

import asyncio
import logging
import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, TypeVar
from unittest.mock import patch

import jax

from jaxtask._core import progress
from jaxtask._core.errors import InputError, cause_of, require_at_least

# Dask's defaults suit many small tasks: its environment slows XLA's large buffers, and images mapped from
# disk would count against a limit on memory.
_LOCAL_CLUSTER: dict[str, Any] = {"distributed.nanny.pre-spawn-environ": {}}
_WORKER = {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
_LARGE_JOBS = {"distributed.admin.large-graph-warning-threshold": "1TB"}
_SECONDS_WITHOUT_WORKERS = 120
_LOST = "The scheduler was lost. Repeat the command to resume."
_log = logging.getLogger(__name__)


def on_dask(
    work: Callable[..., Any], jobs: Mapping[str, tuple[Any, ...]], workers: int | None, scheduler: str | None
) -> Iterator[tuple[str, Any]]:
    """Each job's name and its result or error, as it ends.

    Dask blames every task that a dying worker holds. So a job is handed over only when a worker is free, and
    shares no task with another.
    """
    import cloudpickle

    waiting, running, workers = list(jobs), dict[Any, str](), workers and min(workers, len(jobs))
    with _client(workers, scheduler) as client:
        last_seen, said, ended = time.monotonic(), False, threading.Event()
        while waiting or running:
            alive = _workers_of(client)
            if workers and alive < workers:  # This replaces any that is gone for good.
                client.cluster.scale(workers)
            if alive:
                last_seen, said = time.monotonic(), False
            elif workers and time.monotonic() - last_seen > _SECONDS_WITHOUT_WORKERS:
                lost = OSError("The workers died, and no new one would start. Repeat the command to resume.")
                yield from ((name, lost) for name in (*running.values(), *waiting))
                return
            elif not (workers or said):
                _log.info("Waiting for the cluster to have a worker.")
                said = True
            while waiting and len(running) < max(alive, 1):  # One that waits makes an adaptive cluster grow.
                job = cloudpickle.dumps((name := waiting.pop(0), work, jobs[name]))
                running[future := client.submit(_on_worker, job, pure=False)] = name
                future.add_done_callback(lambda _: ended.set())
            ended.wait(timeout=1)
            ended.clear()
            for future in [future for future in running if future.done()]:
                yield running.pop(future), _outcome(future)


def _workers_of(client: Any) -> int:
    try:
        if client.status == "running":
            return len(client.nthreads())
    except OSError:
        pass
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
        return work(*arguments)
    except jax.errors.JaxRuntimeError as error:  # Its status would not survive the journey.
        raise (OSError(cause) if (cause := cause_of(error)) else error) from None


@contextmanager
def _client(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    import dask
    from distributed import Client, Scheduler, SpecCluster

    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LARGE_JOBS))
        cluster: Any = scheduler
        if workers:
            stack.enter_context(dask.config.set(_LOCAL_CLUSTER))
            private = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
            nanny = _pinning_nanny()
            specs = {
                number: {"cls": nanny, "options": {**private, **_WORKER, "env": env}}
                for number, env in enumerate(_environments(workers))
            }
            leader = {"cls": Scheduler, "options": private}
            cluster = stack.enter_context(SpecCluster(specs, leader, silence_logs=logging.CRITICAL))
        try:
            client = stack.enter_context(Client(cluster, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"Could not join the scheduler {cluster}: {error}. Give its address, as in tcp://HOST:8786."
            ) from error
        yield client


def _pinning_nanny() -> type:
    """Dask sets a worker's environment only after importing the user's script, which may start JAX."""
    from distributed import Nanny

    in_turn = asyncio.Lock()

    class PinningNanny(Nanny):
        async def instantiate(self) -> Any:
            async with in_turn:
                with patch.dict(os.environ, self.env):  # The new process inherits it.
                    return await super().instantiate()

    return PinningNanny


def _environments(workers: int) -> list[dict[str, str]]:
    """Each worker sees one GPU, in turn, and takes its memory only as it needs it."""
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        gpus = visible.split(",")
    else:
        gpus = [str(device.local_hardware_id) for device in jax.local_devices() if device.platform == "gpu"]
    own = [{"CUDA_VISIBLE_DEVICES": gpu.strip()} for gpu in gpus] or [{}]
    return [{"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **own[i % len(own)]} for i in range(workers)]


T = TypeVar("T")

_MOST_WORKERS = 256
_NO_DASK = "needs an extra: pip install 'jaxtask[dask]'."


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
    for name, outcome in (
        _here(work, jobs)
        if place == Place() or not jobs
        else on_dask(work, jobs, place.workers, place.scheduler)
    ):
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
