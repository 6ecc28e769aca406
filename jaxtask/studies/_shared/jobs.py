"""Many independent jobs, in this process or handed to Dask."""

import logging
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, TypeVar

from jaxtask._core.errors import InputError, cause_of, require_at_least
from jaxtask.studies._shared.cluster import on_dask

T = TypeVar("T")

_MOST_WORKERS = 256
_NO_DASK = "needs an extra: pip install 'jaxtask[dask]'."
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
