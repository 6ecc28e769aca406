"""How a step's examples reach the devices."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jaxtask.methods import Batch
from jaxtask.training.devices import Layout, pmap

_SHARE_OF_FREE_MEMORY = 0.25


def take(examples: Batch, rows: np.ndarray) -> Batch:
    """The given rows of the examples, on the host."""
    return jax.tree.map(lambda column: np.asarray(column)[rows], examples)


def feeder(examples: Batch, layout: Layout) -> Callable[[np.ndarray], Batch]:
    """A function from rows ``[local devices, ...]`` to their examples, each share on its device.

    Where they fit, all examples are copied to each accelerator once, and a step sends only its rows.
    """
    size = sum(column.nbytes for column in jax.tree.leaves(examples))
    if size > _SHARE_OF_FREE_MEMORY * min(map(_free_memory, layout.local)):
        return lambda rows: layout.spread(take(examples, rows))
    held, gather = layout.replicate(jax.tree.map(np.asarray, examples)), _gather(layout.local)
    return lambda rows: gather(held, share=layout.spread(rows))


def _free_memory(device: Any) -> int:
    """0 for a CPU, which reads the examples where they are."""
    figures = device.memory_stats() or {}
    return figures.get("bytes_limit", 0) - figures.get("bytes_in_use", 0)


@lru_cache(maxsize=16)
def _gather(devices: tuple[Any, ...]) -> Any:
    return pmap(lambda held, share: jax.tree.map(lambda column: column[share], held), devices, updates=False)
