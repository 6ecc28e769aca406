"""Contingency tables of pairs of tasks, counted in whichever way suits their numbers of classes.

A few pairs with many rows are counted by NumPy. Many pairs with few classes are counted as intersections of
bit sets. The rest are counted by segment sums, or by sorting if the table would be large.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxtask.metrics import _backend as backend
from jaxtask.metrics._backend import Array, ceil_divide, namespace, traced
from jaxtask.metrics.labels import Labels, owned

MANY_ROWS = 2**16
_FEW_PAIRS = 64
_FEW_CLASSES = 16
_CACHED_BYTES = 2**18
_TERMS = 16  # The words in one written-out sum.
_STEP_SUMS = 2**15  # The sums in one step: enough to share among cores.


class Cells(NamedTuple):
    """Counts of one pair of tasks. The first three broadcast together; a cell may be empty.

    Attributes:
        joint: The rows in each cell.
        source: The rows of each cell's source class.
        target: The rows of each cell's target class.
        source_classes: The rows of each source class.
        target_classes: The rows of each target class.
        rows: All rows: an exact integer, if they have no weights.
    """

    joint: Any
    source: Any
    target: Any
    source_classes: Any
    target_classes: Any
    rows: Any

    @property
    def total(self) -> Any:
        """All rows, as a float."""
        return self.target_classes.sum()


Formula = Callable[[Cells], Any]


def map_pairs(formula: Formula, sources: Labels, targets: Labels, weights: Array | None) -> Any:
    """``formula`` of every source with every target. Each leaf is ``[S, T]``, and may be NumPy's."""
    first = _group_by_size(sources)
    second = first if targets is sources else _group_by_size(targets)
    complete = sources.complete and targets.complete
    suits_numpy = (
        weights is None and len(sources.codes) >= MANY_ROWS and not traced(sources.codes, targets.codes)
    )

    def block(z: Any, y: Any, shape: tuple[int, int]) -> Any:
        pairs = z.shape[1] * y.shape[1]
        if suits_numpy and pairs <= (1 if max(shape) <= _FEW_CLASSES else _FEW_PAIRS):
            return _on_host(formula, z, y, shape, complete)
        rounded = backend.round_up(shape[0]), backend.round_up(shape[1])
        if pairs > 1 and max(shape) <= _FEW_CLASSES and weights is None:
            return _by_bits(formula, z, y, rounded, complete)
        return _by_segments(formula, owned(z), None if y is z else owned(y), weights, rounded)

    calls = [partial(block, z, y, (z_size, y_size)) for z, z_size, _ in first for y, y_size, _ in second]
    if len(calls) == 1:
        return calls[0]()
    in_place = backend.transforming(sources.codes, targets.codes, weights)
    blocks = [call() for call in calls] if in_place else backend.in_parallel(calls)
    rows, columns = (
        np.argsort(np.concatenate([tasks for *_, tasks in groups])) for groups in (first, second)
    )

    def assemble(*leaves: jax.Array) -> jax.Array:
        grid = [list(leaves[start : start + len(second)]) for start in range(0, len(leaves), len(second))]
        return namespace(leaves).block(grid)[rows][:, columns]

    return jax.tree.map(assemble, *blocks)


def _group_by_size(labels: Labels) -> list[tuple[Array, int, np.ndarray]]:
    """Groups of tasks with like numbers of classes, so that one large task does not slow the small ones."""
    if len(labels.sizes) == 1 and len(labels.codes) >= MANY_ROWS:
        return [(labels.codes, labels.sizes[0], np.zeros(1, int))]
    sizes = np.array(labels.sizes)
    kinds = np.digitize(sizes, [4, _FEW_CLASSES, 256], right=True)
    groups = []
    for tasks in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds)):
        codes = labels.codes if len(tasks) == len(sizes) else labels.codes[:, tasks]
        size = int(sizes[tasks].max())
        narrow = codes.astype(np.int8, copy=False) if size < 128 and not traced(codes) else codes
        groups.append((narrow, size, tasks))
    return groups


def dense_cells(table: Array) -> Cells:
    """The cells of a ``[source classes, target classes]`` table."""
    floats = jax.dtypes.canonicalize_dtype(float)
    source, target = table.sum(1).astype(floats), table.sum(0).astype(floats)
    return Cells(table.astype(floats), source[:, None], target[None], source, target, table.sum())


def exact_segment_sum(segments: jax.Array, size: int, amounts: jax.Array) -> jax.Array:
    """A segment sum that skips negative segments and does not stall: in integers as far as it can be."""
    add = partial(jax.ops.segment_sum, segment_ids=segments, num_segments=size)
    if not jnp.issubdtype(amounts.dtype, jnp.floating):
        return add(amounts.astype(jnp.int32))
    # Adding small floats to a large one loses them. So count whole units of 2^-30 of the total, twice.
    total = jnp.zeros((), amounts.dtype)
    for _ in range(2):
        exponent = jnp.frexp(lax.stop_gradient(amounts).sum(0, keepdims=True))[1]
        unit = jnp.ldexp(jnp.ones((), amounts.dtype), jnp.maximum(exponent - 30, -120))
        units = jnp.floor(amounts / unit)
        total, amounts = total + add(units.astype(jnp.int32)) * unit, amounts - units * unit
    return total + add(amounts)


def count_table(z: Any, y: Any, weights: Array | None, shape: tuple[int, int]) -> jax.Array:
    """The dense table of two columns of codes."""
    cell = z.astype(jnp.int32) * shape[1] + y
    return exact_segment_sum(cell, shape[0] * shape[1], _amounts(z, y, weights)).reshape(shape)


def _amounts(z: jax.Array, y: jax.Array, weights: Array | None) -> jax.Array:
    both = (z >= 0) & (y >= 0)
    return both if weights is None else jnp.where(both, weights, 0)


def sorted_cells(z: jax.Array, y: jax.Array, weights: Array | None) -> tuple[Cells, jax.Array]:
    """The cells that occur, found by sorting, and each row's cell. Memory is a few values a row."""
    rows, amounts = len(z), _amounts(z, y, weights)

    def group(*keys: jax.Array) -> jax.Array:
        *keys_in_order, order = lax.sort((*keys, jnp.arange(rows)), num_keys=len(keys), is_stable=False)
        starts = reduce(jnp.logical_or, [jnp.diff(key, prepend=key[:1]) != 0 for key in keys_in_order])
        return jnp.zeros(rows, jnp.int32).at[order].set(jnp.cumsum(starts, dtype=jnp.int32))

    cell, source, target = group(z, y), group(z), group(y)
    joint, sources, targets = (
        exact_segment_sum(x, rows, amounts).astype(float) for x in (cell, source, target)
    )
    of_source, of_target = (jnp.zeros(rows).at[cell].max(x) for x in (sources[source], targets[target]))
    return Cells(joint, of_source, of_target, sources, targets, amounts.sum()), cell


def fits_dense(rows: int, shape: tuple[int, int]) -> bool:
    """Whether the dense table is no more work than sorting the rows."""
    return shape[0] * shape[1] <= min(max(16 * rows, 2**16), 2**26)


def _on_host(formula: Formula, z: np.ndarray, y: np.ndarray, shape: tuple[int, int], complete: bool) -> Any:
    """``formula`` of every column of codes in ``z`` with every one in ``y``: each leaf is ``[S, T]``."""
    sources, targets = np.ascontiguousarray(z.T), np.ascontiguousarray(y.T)
    with np.errstate(all="ignore"):  # Where nothing is counted, a formula gives NaN.
        found = [
            formula(_host_cells(source, target, shape, complete)) for source in sources for target in targets
        ]
    return jax.tree.map(lambda *values: np.reshape(values, (len(sources), len(targets))), *found)


def _host_cells(z: np.ndarray, y: np.ndarray, shape: tuple[int, int], complete: bool) -> Cells:
    if not complete:
        both = (z >= 0) & (y >= 0)
        z, y = z[both], y[both]
    if shape[0] * shape[1] <= max(len(z), MANY_ROWS):
        # NumPy is slow along a short last axis, so the side with more classes lies along it.
        table = _host_table(y, z, shape[::-1]).T if shape[0] > shape[1] else _host_table(z, y, shape)
        return dense_cells(table)
    cell, joint = np.unique(z.astype(np.int64) * shape[1] + y, return_counts=True)
    floats = jax.dtypes.canonicalize_dtype(float)
    sources, targets = (np.bincount(x, minlength=1).astype(floats) for x in (z, y))
    source, target = np.divmod(cell, shape[1])
    return Cells(joint.astype(floats), sources[source], targets[target], sources, targets, np.int32(len(z)))


def _host_table(a: np.ndarray, b: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    cell = np.multiply(a, shape[1], dtype=np.int32)
    cell += b
    return np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)


def _by_bits(formula: Formula, z: Array, y: Array, shape: tuple[int, int], complete: bool) -> Any:
    """``formula`` of every column of codes in ``z`` with every one in ``y``.

    If no label is missing, class 0 is what the others leave, which spares a yes/no pair three cells of four.
    """
    complete = complete and min(shape) > 1

    # The size of a block decides which bit a row gets, so both sides must have the same.
    block = len(z) if traced(z, y) else 8 * ceil_divide(_CACHED_BYTES, max(z.shape[1], y.shape[1]))

    def pack(codes: Array, size: int) -> Array:
        return (_traced_pack_bits if traced(codes) else _pack_bits)(codes, int(complete), size, block)

    targets = None if y is z and shape[0] == shape[1] else pack(y, shape[1])
    return _count_bits(formula, pack(z, shape[0]), targets, len(z) if complete else None)


def _pack_bits(codes: Array, first: int, size: int, block: int) -> Array:
    """``[classes, bytes, tasks]``: the rows of each class from ``first`` on. NumPy reads its own in place."""
    xp, whole = namespace(codes), len(codes) - len(codes) % 8
    labels = np.arange(first, size, dtype=codes.dtype)[:, None, None]
    yes_no = (first, size) == (1, 2)  # Such codes are their own bits.

    def pack(rows: Array) -> Array:
        bits = xp.zeros((len(labels), len(rows) // 8, rows.shape[1]), np.uint8)
        for part in xp.split(rows, 8):
            bits += bits
            members = part[None].astype(np.int8, copy=False) if yes_no else part[None] == labels
            bits += members.view(np.uint8)
        return bits

    # Padding the codes would copy them all, so the last few rows get a byte of their own.
    padding = np.full((whole + 8 - len(codes), codes.shape[1]), first - 1, codes.dtype)
    blocks = [codes[start : min(start + block, whole)] for start in range(0, whole, block)]
    return xp.concatenate([pack(rows) for rows in (*blocks, xp.concatenate([codes[whole:], padding]))], 1)


_traced_pack_bits = jax.jit(_pack_bits, static_argnums=(1, 2, 3))


@partial(jax.jit, static_argnums=0)
def _count_bits(formula: Formula, z: jax.Array, y: jax.Array | None, rows: int | None) -> Any:
    """Without ``y``, the targets are the sources. With ``rows``, class 0 is the rest of so many."""
    y = z if y is None else y
    sums = ceil_divide(z.shape[1], 4 * _TERMS)
    width = ceil_divide(sums, ceil_divide(sums, max(_STEP_SUMS // (z[:, 0].size * y[:, 0].size), 1)))
    sources, targets = (_words(x, _TERMS * width) for x in (z, y))

    def of_sources(bits: jax.Array) -> Any:
        flat = (x.reshape(len(targets), -1) for x in (bits.transpose(1, 0, 2), targets))
        shared, in_source, in_target = _intersections(*flat, width=width)
        tables = shared.reshape(len(bits), -1, *targets.shape[1:])
        if rows is not None:
            tables = _with_rest(tables, in_source.reshape(len(bits), -1, 1, 1), axis=2)
            in_target = _with_rest(in_target.reshape(1, 1, *targets.shape[1:]), rows, axis=2)
            tables = _with_rest(tables, in_target, axis=1)
        return jax.vmap(jax.vmap(lambda table: formula(dense_cells(table))))(tables.transpose(0, 3, 1, 2))

    most = 2**18 // ((len(z) + 1) * targets[0].size)
    return backend.map_tiles(of_sources, sources.transpose(2, 0, 1), most)


def _words(sets: jax.Array, step: int) -> jax.Array:
    """``[words, classes, tasks]`` of 32 bits, in whole steps."""
    padded = jnp.pad(sets, [(0, 0), (0, -sets.shape[1] % (4 * step)), (0, 0)])
    parts = jnp.split(padded.transpose(1, 0, 2).astype(jnp.uint32), 4)
    return reduce(lambda word, part: word << 8 | part, parts)


def _intersections(a: jax.Array, b: jax.Array, *, width: int) -> list[jax.Array]:
    """For sets ``[words, A]`` and ``[words, B]``, counts the bits that each pair shares and each set has.

    Each step adds to ``width`` partial sums side by side.
    """
    terms = backend.tile_size(cpu=_TERMS, accelerator=len(a) // width)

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
        jnp.zeros((width, *shape), int) for shape in (a.shape[1:] + b.shape[1:], a.shape[1:], b.shape[1:])
    ]
    steps = [x.reshape(-1, terms, width, x.shape[1]) for x in (a, b)]
    return [x.sum(0) for x in lax.scan(add, backend.varying(zeros, a, b), steps)[0]]


def _with_rest(counts: jax.Array, total: jax.Array | int, axis: int) -> jax.Array:
    return jnp.concatenate([total - counts.sum(axis, keepdims=True), counts], axis)


@partial(jax.jit, static_argnums=(0, 4))
def _by_segments(formula: Formula, z: Array, y: Any, weights: Array | None, shape: tuple[int, int]) -> Any:
    """``formula`` of every column of codes in ``z`` with every one in ``y``, or in ``z`` if that is None."""
    y, dense = z if y is None else y, fits_dense(len(z), shape)

    def of_pair(source: jax.Array, target: jax.Array) -> Any:
        if dense:
            return formula(dense_cells(count_table(source, target, weights, shape)))
        return formula(sorted_cells(source, target, weights)[0])

    def of_targets(targets: jax.Array) -> Any:
        """With few target classes, one segment sum per source adds whole rows of one-hot targets."""
        one_hot = targets.T[:, None] == jnp.arange(shape[1], dtype=y.dtype)[None, :, None]
        amounts = (one_hot if weights is None else one_hot * weights[:, None, None]).reshape(len(z), -1)

        def of_source(source: jax.Array) -> Any:
            tables = exact_segment_sum(source, shape[0], amounts).reshape(*shape, -1).transpose(2, 0, 1)
            return jax.vmap(lambda table: formula(dense_cells(table)))(tables)

        return jax.tree.map(jnp.transpose, lax.map(of_source, z.T.astype(jnp.int32)))

    if y.shape[1] > 1 and shape[1] <= _FEW_CLASSES and dense:
        most = 2**24 // (shape[1] * max(len(z), shape[0]))
        return jax.tree.map(jnp.transpose, backend.map_tiles(of_targets, y.T, most))
    return lax.map(lambda source: lax.map(partial(of_pair, source), y.T), z.T)
