"""What a benchmark is, and how one is timed and checked."""

import os
import platform
import re
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

_TURNS, _LEAST_SECONDS, _MOST_SECONDS = (3, 200), 3, 15


class Case(NamedTuple):
    """Our call, and the ``error`` of its result against float64. A slow peer does a ``share`` of the work."""

    ours: Callable[[], Any]
    error: Callable[[Any], float]
    tolerance: float
    peer: Callable[[], Any] | None = None
    share: float = 1


class Benchmark(NamedTuple):
    """``build`` takes an empty folder, and whether the case is a toy, and then the ``options``."""

    work: str
    peer: str
    build: Callable[..., Case]
    options: tuple[Any, ...] = ()


class Result(NamedTuple):
    """Times are in seconds, and NaN where there is none."""

    first: float
    warm: float
    peer: float
    megabytes: float
    error: float
    passed: bool


def measure(benchmark: Benchmark, toy: bool = False) -> Result:
    """After a first call of each, we and the peer take turns. A very slow call is not repeated."""
    with tempfile.TemporaryDirectory() as folder:
        case = benchmark.build(Path(folder), toy, *benchmark.options)
        first, result = _timed(case.ours)
        megabytes, error = _peak_megabytes(), float(case.error(result))
        ours, theirs = [], [_timed(case.peer)[0] if case.peer else np.nan]
        began = time.perf_counter()
        while not toy and first < _MOST_SECONDS and _goes_on(len(ours), time.perf_counter() - began):
            ours.append(_timed(case.ours)[0])
            theirs += [_timed(case.peer)[0]] if case.peer else []
    warm, peer = statistics.median(ours or [np.nan]), statistics.median(theirs[1:] or theirs)
    return Result(first, warm, peer / case.share, megabytes, error, error <= case.tolerance)


def _goes_on(turns: int, seconds: float) -> bool:
    return seconds < (_MOST_SECONDS if turns < _TURNS[0] else _LEAST_SECONDS) and turns < _TURNS[1]


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _peak_megabytes() -> float:
    """That of the commands that this process ran, or else its own."""
    commands, own = (
        resource.getrusage(whose).ru_maxrss for whose in (resource.RUSAGE_CHILDREN, resource.RUSAGE_SELF)
    )
    return (commands or own) * (1 if sys.platform == "darwin" else 1024) / 1e6


def device_name() -> str:
    import jax

    device = jax.local_devices()[0]
    if device.platform != "cpu":
        return f"{jax.local_device_count()} x {device.device_kind}"
    details = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", details.read_text()) if details.exists() else None
    return f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"


def difference(found: Any, expected: Any) -> float:
    """The largest difference, as a share of the largest expected value if that is above 1."""
    return np.abs(np.subtract(found, expected)).max() / max(np.abs(expected).max(), 1)


@contextmanager
def in_float64() -> Iterator[None]:
    """Has JAX compute on the host, in float64."""
    import jax

    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


@contextmanager
def empty_cache(folder: Path) -> Iterator[None]:
    """Gives jaxtask a new cache of features and fits."""
    with mock.patch.dict(os.environ, JAXTASK_CACHE=tempfile.mkdtemp(dir=folder)):
        yield
