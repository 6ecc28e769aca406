"""All pairs of tasks with few classes. A class is a set of bits, and a cell counts those that two share."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxtask.metrics._checks import Array, namespace, traced
from jaxtask.metrics._tiles import ceil_divide, tile_size, tiles, varying
from jaxtask.metrics.entropy.cells import Formula, dense_cells

_CACHED_BYTES = 2**18
_TERMS = 16  # The words in one written-out sum.
_STEP_SUMS = 2**15  # The sums in one step: enough to share among cores.


def by_bits(formula: Formula, z: Array, y: Array, shape: tuple[int, int], complete: bool) -> Any:
    """``formula`` of every column of codes in ``z`` with every one in ``y``.

    If no label is missing, class 0 is what the others leave, which spares a yes/no pair three cells of four.
    """
    complete = complete and min(shape) > 1

    # The size of a block decides which bit a row gets, so both sides must have the same.
    block = len(z) if traced(z, y) else 8 * ceil_divide(_CACHED_BYTES, max(z.shape[1], y.shape[1]))

    def pack(codes: Array, size: int) -> Array:
        return (_traced_bytes if traced(codes) else _bytes)(codes, int(complete), size, block)

    targets = None if y is z and shape[0] == shape[1] else pack(y, shape[1])
    return _of_bytes(formula, pack(z, shape[0]), targets, len(z) if complete else None)


def _bytes(codes: Array, first: int, size: int, block: int) -> Array:
    """``[classes, bytes, tasks]``: the rows of each class from ``first`` on. NumPy reads its own in place."""
    xp, whole = namespace(codes), len(codes) - len(codes) % 8
    labels = np.arange(first, size, dtype=codes.dtype)[:, None, None]
    yes_no = (first, size) == (1, 2)  # Such codes are their own bits.

    def pack(rows: Array) -> Array:
        bits = xp.zeros((len(labels), len(rows) // 8, rows.shape[1]), np.uint8)
        for part in xp.split(rows, 8):
            bits += bits
            bits += (part[None].astype(np.int8, copy=False) if yes_no else part[None] == labels).view(
                np.uint8
            )
        return bits

    # Padding the codes would copy them all, so the last few rows get a byte of their own.
    padding = np.full((whole + 8 - len(codes), codes.shape[1]), first - 1, codes.dtype)
    blocks = [codes[start : min(start + block, whole)] for start in range(0, whole, block)]
    return xp.concatenate([pack(rows) for rows in (*blocks, xp.concatenate([codes[whole:], padding]))], 1)


_traced_bytes = jax.jit(_bytes, static_argnums=(1, 2, 3))


@partial(jax.jit, static_argnums=0)
def _of_bytes(formula: Formula, z: jax.Array, y: jax.Array | None, rows: int | None) -> Any:
    """Without ``y``, the targets are the sources. With ``rows``, class 0 is the rest of so many."""
    y = z if y is None else y
    sums = ceil_divide(z.shape[1], 4 * _TERMS)
    abreast = ceil_divide(sums, ceil_divide(sums, max(_STEP_SUMS // (z[:, 0].size * y[:, 0].size), 1)))
    sources, targets = (_words(x, _TERMS * abreast) for x in (z, y))

    def of_sources(bits: jax.Array) -> Any:
        flat = (x.reshape(len(targets), -1) for x in (bits.transpose(1, 0, 2), targets))
        shared, in_source, in_target = _counts(*flat, abreast=abreast)
        tables = shared.reshape(len(bits), -1, *targets.shape[1:])
        if rows is not None:
            tables = _with_rest(tables, in_source.reshape(len(bits), -1, 1, 1), axis=2)
            in_target = _with_rest(in_target.reshape(1, 1, *targets.shape[1:]), rows, axis=2)
            tables = _with_rest(tables, in_target, axis=1)
        return jax.vmap(jax.vmap(lambda table: formula(dense_cells(table))))(tables.transpose(0, 3, 1, 2))

    most = 2**18 // ((len(z) + 1) * targets[0].size)
    results = lax.map(of_sources, tiles(sources.transpose(2, 0, 1), most))
    return jax.tree.map(lambda x: x.reshape(-1, x.shape[2])[: z.shape[2]], results)


def _words(sets: jax.Array, step: int) -> jax.Array:
    """``[words, classes, tasks]`` of 32 bits, in whole steps."""
    padded = jnp.pad(sets, [(0, 0), (0, -sets.shape[1] % (4 * step)), (0, 0)])
    parts = jnp.split(padded.transpose(1, 0, 2).astype(jnp.uint32), 4)
    return reduce(lambda word, part: word << 8 | part, parts)


def _counts(a: jax.Array, b: jax.Array, *, abreast: int) -> list[jax.Array]:
    """For sets ``[words, A]`` and ``[words, B]``, counts the bits that each pair shares and each set has."""
    terms = tile_size(cpu=_TERMS, accelerator=len(a) // abreast)

    def count(common: Callable, *words: jax.Array) -> jax.Array:
        # The CPU compiler vectorises a written-out sum, but not a reduction.
        if terms == _TERMS:
            return reduce(lax.add, map(lax.population_count, map(common, *words))).astype(int)
        return lax.population_count(common(*words)).astype(int).sum(0)

    def add(counts: list[jax.Array], words: list[jax.Array]) -> tuple[list[jax.Array], None]:
        shared = count(lambda a, b: a[..., None] & b[..., None, :], *words)
        found = shared, *(count(lambda x: x, x) for x in words)
        return [total + x for total, x in zip(counts, found, strict=True)], None

    zeros = [
        jnp.zeros((abreast, *shape), int) for shape in (a.shape[1:] + b.shape[1:], a.shape[1:], b.shape[1:])
    ]
    steps = [x.reshape(-1, terms, abreast, x.shape[1]) for x in (a, b)]
    return [x.sum(0) for x in lax.scan(add, varying(zeros, a, b), steps)[0]]


def _with_rest(counts: jax.Array, total: jax.Array | int, axis: int) -> jax.Array:
    return jnp.concatenate([total - counts.sum(axis, keepdims=True), counts], axis)
