"""Cutting large jobs into tiles that bound memory, and spreading them over cores and devices."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtask.metrics._checks import Array, as_result


def tile_size(*, cpu: int, accelerator: int) -> int:
    """A CPU wants tiles that fit its cache; an accelerator wants enough work to hide each launch."""
    return cpu if jax.default_backend() == "cpu" else accelerator


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def round_up(size: int) -> int:
    """At most a quarter more than ``size``, so that data of slightly different sizes share a program."""
    step = 1 << max(size.bit_length() - 3, 0)
    return ceil_divide(size, step) * step


def varying(start: Any, *like: Any) -> Any:
    """``start``, marked as differing between devices where ``like`` does, which ``shard_map`` requires."""
    nothing = reduce(jnp.logical_or, [jnp.zeros_like(x, bool, shape=()) for x in jax.tree.leaves(like)])
    return jax.tree.map(lambda x: x + nothing, start)


def tiles(rows: jax.Array, most: int) -> jax.Array:
    """``rows`` in equal tiles of at most ``most``, along a new first axis, padded with the last row."""
    count = ceil_divide(len(rows), max(most, 1))
    size = ceil_divide(len(rows), count)
    padding = [(0, count * size - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, padding, mode="edge").reshape(count, size, *rows.shape[1:])


def spread(function: Callable[[np.ndarray], jax.Array], rows: Array, most: int) -> jax.Array:
    """``function(rows)`` for a function that treats each row alone, in blocks of at most ``most`` rows."""
    if len(rows) <= most:
        return function(np.asarray(rows))
    count = min(ceil_divide(len(rows), most * _workers()) * _workers(), len(rows))
    blocks = np.asarray(rows).take(np.arange(count * ceil_divide(len(rows), count)), 0, mode="clip")
    results = in_parallel([partial(function, block) for block in np.split(blocks, count)])
    return as_result(np.concatenate(results)[: len(rows)])


def in_parallel(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """The results of untraced calls, on the host. Each core or device has a thread that feeds it.

    XLA compiles a program, and runs a loop of small kernels, on one core only.
    """
    chosen, wide = (jax.config.values[name] for name in ("jax_default_device", "jax_enable_x64"))
    devices = jax.local_devices() if chosen is None else [chosen]

    def run(turn: int) -> Any:
        with jax.default_device(devices[turn % len(devices)]), jax.enable_x64(wide):
            return jax.device_get(calls[turn]())

    with ThreadPoolExecutor(_workers()) as pool:
        return list(pool.map(run, range(len(calls))))


def _workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(jax.local_device_count(), cores if jax.default_backend() == "cpu" else 2)
