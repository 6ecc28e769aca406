"""Cutting large jobs into tiles that bound memory, and spreading them over cores and devices."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np


def tile_size(*, cpu: int, accelerator: int) -> int:
    """A CPU wants tiles that fit its cache; an accelerator wants enough work to hide each launch."""
    return cpu if jax.default_backend() == "cpu" else accelerator


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def tiles(rows: jax.Array, most: int) -> jax.Array:
    """``rows`` in equal tiles of at most ``most``, along a new first axis, padded with the last row."""
    count = ceil_divide(len(rows), max(most, 1))
    size = ceil_divide(len(rows), count)
    padding = [(0, count * size - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, padding, mode="edge").reshape(count, size, *rows.shape[1:])


def spread(function: Callable[[np.ndarray], jax.Array], rows: np.ndarray, most: int) -> jax.Array:
    """``function(rows)`` for a function that treats each row alone, in blocks of at most ``most`` rows.

    XLA runs a loop of small kernels on one core, so each core or device gets a thread that feeds it.
    """
    if len(rows) <= most:
        return function(rows)
    devices = jax.local_devices()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = max(cores, len(devices)) if devices[0].platform == "cpu" else len(devices)
    count = min(ceil_divide(len(rows), most * workers) * workers, len(rows))
    size = ceil_divide(len(rows), count)
    wide = jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def run(block: int) -> np.ndarray:
        with jax.default_device(devices[block % len(devices)]), jax.enable_x64(wide):
            return np.asarray(function(rows.take(range(block * size, (block + 1) * size), 0, mode="clip")))

    with ThreadPoolExecutor(workers) as pool:
        return jnp.asarray(np.concatenate(list(pool.map(run, range(count))))[: len(rows)])
