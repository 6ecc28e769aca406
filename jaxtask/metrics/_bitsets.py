"""All pairs of tasks with few classes. A class is a set of bits, and a cell counts those that two share."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ._tiles import tile_size, tiles, varying

_WORD = 32
_WORDS_PER_STEP = 16


def by_bits(of_tables: Callable, z: jax.Array, y: jax.Array, shape: tuple[int, int], complete: bool) -> Any:
    """``of_tables`` of each source's ``[T, *shape]`` tables.

    If no label is missing, class 0 is what the others leave, which spares a yes/no pair three cells of four.
    """
    sources, targets = _bits(z, int(complete), shape[0]), _bits(y, int(complete), shape[1])

    def of_sources(bits: jax.Array) -> Any:
        flat = (x.reshape(len(targets), -1) for x in (bits.transpose(1, 0, 2), targets))
        shared, in_source, in_target = _counts(*flat)
        tables = shared.reshape(len(bits), -1, *targets.shape[1:])
        if complete:
            tables = _with_rest(tables, in_source.reshape(len(bits), -1, 1, 1), axis=2)
            in_target = _with_rest(in_target.reshape(1, 1, *targets.shape[1:]), len(y), axis=2)
            tables = _with_rest(tables, in_target, axis=1)
        return jax.vmap(of_tables)(tables.transpose(0, 3, 1, 2))

    results = lax.map(of_sources, tiles(sources.transpose(2, 0, 1), 2**18 // (shape[0] * targets[0].size)))
    return jax.tree.map(lambda x: jnp.concatenate(x)[: z.shape[1]], results)


def _bits(codes: jax.Array, first: int, size: int) -> jax.Array:
    """``[words, classes, tasks]``: the rows of each class from ``first`` on."""
    rows, tasks = codes.shape
    whole = rows - rows % _WORD
    labels = jnp.arange(first, size, dtype=codes.dtype)[:, None]

    def members(part: jax.Array, bit: Any) -> jax.Array:
        return (part[..., None, :] == labels[None]).astype(jnp.uint32) << bit

    # Padding the codes would copy them all, so the last few rows get a word of their own.
    parts = jnp.split(codes[:whole], _WORD)
    words = reduce(jnp.add, map(members, parts, range(_WORD)))
    bits = jnp.arange(rows - whole, dtype=jnp.uint32)[:, None, None]
    last = members(codes[whole:], bits).sum(0, jnp.uint32, keepdims=True)
    empty = jnp.zeros((-(len(words) + 1) % _WORDS_PER_STEP, size - first, tasks), jnp.uint32)
    return jnp.concatenate([words, last, empty])


def _counts(a: jax.Array, b: jax.Array) -> list[jax.Array]:
    """Of ``[words, A]`` and ``[words, B]`` sets: the bits that each pair shares, and the bits of each set."""
    step = tile_size(cpu=_WORDS_PER_STEP, accelerator=len(a))

    def count(words: jax.Array) -> jax.Array:
        # The CPU compiler vectorises a written-out sum, but not a reduction.
        if step == _WORDS_PER_STEP:
            return reduce(jnp.add, map(lax.population_count, words)).astype(int)
        return lax.population_count(words).astype(int).sum(0)

    def add(counts: list[jax.Array], words: list[jax.Array]) -> tuple[list[jax.Array], None]:
        sets = words[0][:, :, None] & words[1][:, None], *words
        return [total + count(x) for total, x in zip(counts, sets, strict=True)], None

    zeros = [jnp.zeros(shape, int) for shape in ((a.shape[1], b.shape[1]), a.shape[1], b.shape[1])]
    return lax.scan(add, varying(zeros, a, b), [x.reshape(-1, step, x.shape[1]) for x in (a, b)])[0]


def _with_rest(counts: jax.Array, total: jax.Array | int, axis: int) -> jax.Array:
    return jnp.concatenate([total - counts.sum(axis, keepdims=True), counts], axis)
