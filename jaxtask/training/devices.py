"""Dividing work among devices and hosts. Every pmap is made here."""

import math
import mmap
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxtask._core.errors import InputError

AXIS = "devices"
"""The mapped axis. Give it to a backbone as ``axis_name`` when one batch is split, but not for episodes."""

T = TypeVar("T")
U = TypeVar("U")
_AHEAD = 4
_FRACTION_OF_FREE_MEMORY = 0.25
_CLEARLY_FASTER = 0.8  # of the usual form's time, so that noise seldom changes the choice
_resident: WeakValueDictionary[Hashable, jax.Array] = WeakValueDictionary()
_fastest: dict[Hashable, int] = {}

turn: ContextVar[int] = ContextVar("turn", default=0)
"""Which of the runs that train at the same time this is. Runs that need few devices take them in turn."""


class Layout(NamedTuple):
    """The devices that work on a batch, host by host, and into how many equal shards it is cut.

    With fewer shards than devices, each shard is repeated equally often. That leaves every mean as it is,
    which padding would not do for BatchNorm.
    """

    devices: tuple[Any, ...]
    shards: int

    @property
    def local(self) -> tuple[Any, ...]:
        """The devices of this process."""
        return tuple(device for device in self.devices if device.process_index == jax.process_index())

    @property
    def leads(self) -> bool:
        """Whether this process is the one that reads and writes the run folder."""
        return self.devices[0] in self.local

    @property
    def shared(self) -> bool:
        """Whether other processes take part."""
        return len(self.local) < len(self.devices)

    def split(self, rows: np.ndarray) -> np.ndarray:
        """The shard of each local device, along a new first axis."""
        shards = rows.reshape(self.shards, -1, *rows.shape[1:])
        return shards[[self.devices.index(device) % self.shards for device in self.local]]

    def spread(self, tree: T) -> T:
        """Puts each entry of the first axis on its local device."""
        return self._put(tree, PartitionSpec(AXIS))

    def replicate(self, tree: T) -> T:
        """Puts a copy on each local device, as a mapped function returns it, so that it compiles once."""
        return self._put(tree, PartitionSpec())

    def _put(self, tree: T, spec: PartitionSpec) -> T:
        sharding = NamedSharding(Mesh(self.local, (AXIS,)), spec)
        placed = all(getattr(x, "sharding", None) == sharding for x in jax.tree.leaves(tree))
        return tree if placed else jax.device_put(tree, sharding)  # That takes milliseconds to do nothing.

    def from_leader(self, tree: T) -> T:
        """The leader's arrays, on every host. The others give arrays of the same shapes."""
        if not self.shared:
            return tree
        return to_host(multihost_utils.broadcast_one_to_all(tree, is_source=self.leads))

    def anywhere(self, holds: bool) -> bool:
        """Whether this holds on any host. Every host must ask."""
        return bool(multihost_utils.process_allgather(np.int32(holds)).any()) if self.shared else holds

    def lead(self, work: Callable[[], T], otherwise: T) -> T:
        """Runs ``work`` on the leader alone. If it fails, every host stops and none is left waiting."""
        failed = True
        try:
            result = work() if self.leads else otherwise
            failed = False
        finally:
            failed = bool(self.from_leader(np.array(failed, np.int32)))
        if failed:
            raise InputError("The first host stopped. Its message gives the cause.")
        return result


def plan(batch: int, devices: Sequence[Any] | None = None) -> Layout:
    """The fewest of ``devices`` (by default all) that cut a batch into the most equal shards."""
    hosts: dict[int, list[Any]] = {}
    for device in jax.devices() if devices is None else devices:
        hosts.setdefault(device.process_index, []).append(device)
    if jax.process_index() not in hosts or len(hosts) not in (1, jax.process_count()):
        raise InputError("Give devices of this process alone, or some of every process.")
    most = min(map(len, hosts.values()))
    each = max(range(1, most + 1), key=lambda count: math.gcd(batch, count * len(hosts)))
    first = turn.get() % (most // each) * each
    used = tuple(device for host in sorted(hosts) for device in hosts[host][first : first + each])
    return Layout(used, math.gcd(batch, len(used)))


def on_cpu(device: Any = None) -> bool:
    """Whether this device, or else the default one, is no accelerator."""
    return _platform(device or jax.local_devices()[0]) == "cpu"


def _platform(device: Any) -> str:
    return device.platform


def fastest(kind: Hashable, forms: Sequence[T], trial: Callable[[T], Any]) -> T:
    """The first of equivalent ``forms``, unless another's ``trial`` is clearly faster on this accelerator.

    Each ``kind`` of work is timed once. Nothing is timed where the rounding of results must be repeatable.
    """
    if len(forms) == 1 or on_cpu() or "deterministic_ops=true" in os.environ.get("XLA_FLAGS", ""):
        return forms[0]

    def seconds(form: T) -> float:
        began = time.perf_counter()
        jax.block_until_ready(trial(form))
        return time.perf_counter() - began

    if kind not in _fastest:
        times = {0: _CLEARLY_FASTER * min(seconds(forms[0]) for _ in range(3))}  # The first call compiles.
        for place in range(1, len(forms)):
            with suppress(Exception):  # It may need too much memory, or a user's code may not allow it.
                times[place] = min(seconds(forms[place]) for _ in range(3))
        _fastest[kind] = min(times, key=times.__getitem__)
    return forms[_fastest[kind]]


def pmap(
    function: Callable[[Any, Any], Any], devices: Sequence[Any], *, updates: bool, donate: bool = True
) -> Any:
    """Maps ``function(common, shard)`` over devices. If it ``updates``, it returns a new ``common``.

    If not, ``shard`` must be given by keyword.
    """
    return jax.pmap(
        function,
        AXIS,
        in_axes=(None, 0) if updates else (None,),
        out_axes=None if updates else 0,
        donate_argnums=(0,) if updates and donate else (),
        devices=devices,
    )


def take_rows(columns: T, rows: np.ndarray) -> T:
    """These rows of each array, on the host."""
    return jax.tree.map(lambda column: np.asarray(column)[rows], columns)


def row_loader(columns: T, layout: Layout, reads: float = math.inf) -> Callable[[np.ndarray], T]:
    """A function from rows ``[local devices, ...]`` to those rows of each array, each shard on its device.

    If the arrays fit, and there will be as many ``reads`` as they have rows, each accelerator gets a copy,
    and a call sends only its rows. Loaders share a copy for as long as any of them lives.
    """
    arrays, structure = jax.tree.flatten(columns)
    keys = [(_identity(array), layout.local) for array in arrays]
    copies: list[Any] = [_resident.get(key) for key in keys]
    size = sum(array.nbytes for array, copy in zip(arrays, copies, strict=True) if copy is None)
    if copies[0] is None and (reads < len(arrays[0]) or not fits(size, layout.local)):
        return lambda rows: layout.spread(take_rows(columns, rows))
    for place, (key, array) in enumerate(zip(keys, arrays, strict=True)):
        if copies[place] is None:
            copies[place] = _resident[key] = layout.replicate(array)
    gather, held = _gather(layout.local), jax.tree.unflatten(structure, copies)

    def load(rows: np.ndarray, _arrays: object = arrays) -> T:  # They must live while their ids are keys.
        return gather(held, shard=layout.spread(rows))

    return load


def _identity(array: Any) -> Hashable:
    """Every run maps the file of decoded images anew."""
    if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.filename:
        return array.filename, Path(array.filename).stat().st_mtime_ns, array.offset, array.shape, array.dtype
    return id(array)


def fits(size: int, devices: Sequence[Any]) -> bool:
    """Whether each of these devices can spare so many bytes."""
    return size < _FRACTION_OF_FREE_MEMORY * min(map(_free_memory, devices))


def _free_memory(device: Any) -> int:
    """0 for a CPU, which reads the arrays where they are."""
    stats = device.memory_stats() or {}
    return stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)


@lru_cache(maxsize=64)
def _gather(devices: tuple[Any, ...]) -> Any:
    return pmap(lambda columns, shard: jax.tree.map(lambda x: x[shard], columns), devices, updates=False)


def to_host(tree: T) -> T:
    """NumPy copies, which stay valid when the device's buffers are reused."""
    return jax.tree.map(np.array, jax.device_get(tree))


def prefetch(load: Callable[[T], U], items: Iterable[T]) -> Generator[U, None, None]:
    """``map(load, items)``, with a thread working a few items ahead."""
    with ThreadPoolExecutor(1, "jaxtask-input") as pool:
        pending: deque[Future[U]] = deque()
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def join_hosts(coordinator: str | None = None, *, hosts: int | None = None, host: int | None = None) -> int:
    """Joins a job of several processes, before any other use of JAX, and returns this one's number.

    Without arguments, JAX finds the others from a TPU pod, Slurm or MPI. Otherwise give the ``HOST:PORT`` at
    which host 0 will listen, the number of ``hosts``, and this ``host``'s number.
    """
    by_hand = (coordinator, hosts, host) != (None, None, None)
    if by_hand and (not coordinator or hosts is None or host is None or not 0 <= host < hosts):
        raise InputError("To join by hand, give the coordinator, the number of hosts N and a host in 0..N-1.")
    loopback = (coordinator or "").startswith(("127.", "localhost:", "[::1]"))
    try:
        jax.distributed.initialize(
            coordinator,
            hosts,
            host,
            cluster_detection_method="deactivate" if by_hand else None,
            coordinator_bind_address=coordinator if loopback else None,
        )
    except (RuntimeError, ValueError) as error:
        raise ConnectionError(
            f"Could not join the other hosts: {error} Check the coordinator and the hosts' numbers."
        ) from error
    return jax.process_index()


@contextmanager
def together() -> Iterator[None]:
    """Lets no host leave the block before all have reached its end, with or without an error.

    A process that exits waits only five minutes for the others, and then aborts them.
    """
    try:
        yield
    except Exception:
        _wait_for_all()
        raise
    _wait_for_all()


def _wait_for_all() -> None:
    """Of JAX's barriers, only this one has no time limit."""
    if jax.process_count() > 1:
        with multihost_utils.live_devices(jax.devices()):
            pass
