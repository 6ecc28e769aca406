"""What a benchmark is, and how one is timed and checked."""

import math
import multiprocessing
import os
import platform
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

ANYWHERE = ("cpu", "accelerator")
OUT_OF_TIME = "out of time"
_TURNS, _LEAST_SECONDS, _MOST_SECONDS = (3, 200), 2, 10


class Peer(NamedTuple):
    """What we are compared with. A slow peer does only a ``share`` of the work."""

    name: str
    call: Callable[[], Any]
    share: float = 1


class Case(NamedTuple):
    """Our call, and the ``error`` of its result. If ``watched``, we also find how busy the device is."""

    ours: Callable[[], Any]
    error: Callable[[Any], float]
    tolerance: float
    peers: Sequence[Peer] = ()
    watched: bool = False


class Benchmark(NamedTuple):
    """``build`` takes an empty folder, whether the case is a toy, and the ``options``.

    It runs on these kinds of ``devices``, or wherever it is asked for by name.
    """

    work: str
    build: Callable[..., Case]
    options: tuple[Any, ...] = ()
    devices: Sequence[str] = ("cpu",)


class Timing(NamedTuple):
    """A call's time, and the share of it in which the device was busy. NaN is not measured."""

    seconds: float = math.nan
    busy: float = math.nan


class Result(NamedTuple):
    """Our figures beside one peer's. The ``excuse`` says why the peer has no time, if it has none."""

    first: float
    megabytes: float
    error: float
    passed: bool
    ours: Timing = Timing()
    peer: str = ""
    theirs: Timing = Timing()
    excuse: str = ""


def measure(benchmark: Benchmark, toy: bool = False) -> Iterator[list[Result]]:
    """The results so far, after every call. A toy, or a very slow case without a peer, is not repeated."""
    with tempfile.TemporaryDirectory() as folder:
        case = benchmark.build(Path(folder), toy, *benchmark.options)
        began, output = time.perf_counter(), case.ours()
        first, megabytes, error = time.perf_counter() - began, _peak_megabytes(), float(case.error(output))
        cold = Result(first, megabytes, error, error <= case.tolerance)
        results = [cold._replace(peer=peer.name, excuse="unfinished") for peer in case.peers] or [cold]
        yield results
        if toy:
            for peer in case.peers:
                with suppress(ModuleNotFoundError):
                    peer.call()
        elif case.peers or first < _MOST_SECONDS:
            for place, peer in enumerate(case.peers or [None]):
                for result in _take_turns(case, peer, results[place]):
                    results[place] = result
                    yield results


def _take_turns(case: Case, peer: Peer | None, result: Result) -> Iterator[Result]:
    """We and the peer alternate. The peer's first call is not timed, and if it fails we go on alone."""
    ours, theirs = list[Timing](), list[Timing]()
    while _goes_on(len(ours), sum(each.seconds for each in ours + theirs)):
        ours.append(_timed(case.ours, case.watched))
        yield (result := result._replace(ours=Timing(*np.median(ours, 0))))
        if peer is None:
            continue
        try:
            if not theirs:
                peer.call()
            theirs.append(_timed(peer.call, case.watched))
            seconds, busy = np.median(theirs, 0)
            result = result._replace(theirs=Timing(seconds / peer.share, busy))
        except ModuleNotFoundError:
            peer, result = None, result._replace(excuse="not installed")
        except Exception:
            traceback.print_exc()
            peer, result = None, result._replace(theirs=Timing(), excuse="failed")
        yield result


def _goes_on(turns: int, seconds: float) -> bool:
    return seconds < (_MOST_SECONDS if turns < _TURNS[0] else _LEAST_SECONDS) and turns < _TURNS[1]


def _timed(call: Callable[[], Any], watched: bool) -> Timing:
    """A CPU's busy share is that of its cores' time, and a GPU's is the mean of its driver's readings."""
    with _gpu_readings(watched and not on_cpu()) as readings:
        start, used = time.perf_counter(), time.process_time()
        call()
        seconds, used = time.perf_counter() - start, time.process_time() - used
    if watched and on_cpu():
        return Timing(seconds, used / seconds / (os.cpu_count() or 1))
    return Timing(seconds, sum(readings) / len(readings) if readings else math.nan)


@contextmanager
def _gpu_readings(wanted: bool) -> Iterator[list[float]]:
    """Afterwards, the list holds the share of each recent moment in which the GPU was running a kernel."""
    readings: list[float] = []
    if not (wanted and shutil.which("nvidia-smi")):
        yield readings
        return
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", f"--id={card}", "--loop-ms=50"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            watcher.stdout.readline()  # It takes a while to start.
            yield readings
        finally:
            watcher.terminate()
        readings += [int(line) / 100 for line in watcher.stdout if line.strip().isdigit()]


def isolated(source: Callable[..., Iterator[Any]], *arguments: Any, seconds: float = math.inf) -> Any:
    """The last item that a generator gave in a process of its own, and why it stopped, if it did so early."""
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + seconds
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        (process := context.Process(target=_send_all, args=(sender, scratch, source, arguments))).start()
        sender.close()
        last = None
        try:
            while (left := deadline - time.monotonic()) > 0:
                if receiver.poll(min(left, 1)):
                    if (item := receiver.recv()) is None:
                        return last, None
                    last = item
            return last, OUT_OF_TIME
        except EOFError:
            return last, "its process failed"
        finally:
            process.kill()
            process.join()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _send_all(sender: Connection, scratch: str, source: Callable[..., Iterator[Any]], arguments: Any) -> None:
    os.setsid()  # The commands that it starts can then be ended with it.
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    for item in source(*arguments):
        sender.send(item)
    sender.send(None)


def _peak_megabytes() -> float:
    """That of the commands that this process ran, or else its own."""
    commands, own = (
        resource.getrusage(whose).ru_maxrss for whose in (resource.RUSAGE_CHILDREN, resource.RUSAGE_SELF)
    )
    return (commands or own) * (1 if sys.platform == "darwin" else 1024) / 1e6


def on_cpu() -> bool:
    import jax

    return jax.default_backend() == "cpu"


def describe_device() -> Iterator[tuple[str, str]]:
    """Its name and its kind. This is a generator for `isolated`, so that the caller holds no device."""
    import jax

    if on_cpu():
        details = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.+)", details.read_text()) if details.exists() else None
        yield f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}", "cpu"
    else:
        yield f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}", "accelerator"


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
