"""Distances between tasks that need images and a pretrained network: the rivals of TAD."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtask.metrics._backend import Array
from jaxtask.metrics._checks import as_features, as_integers, as_weights, checked, require, require_aligned
from jaxtask.metrics._linalg import centre, compress, divide, norm, products, unit_rows

_TOO_FEW_ROWS = "FID needs 2 or more rows on each side to estimate a covariance."


@checked
def fid(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """Fréchet distance between Gaussians fitted to features ``[n, D]`` and ``[m, D]``; 0 or more.

    ``|m1 - m2|^2 + tr(S1 + S2 - 2 (S1 S2)^1/2)``. The root's trace is the sum of the singular values of
    ``A B'``, for centred features over ``sqrt(n - 1)``, so singular covariances do no harm.
    Heusel et al., "GANs trained by a two time-scale update rule", NeurIPS 2017.

    >>> a = np.array([[0.0, 0.0], [2.0, 0.0]])
    >>> round(float(fid(a, a + [3, 4])), 3)
    25.0
    """
    require_aligned("columns", a=a, b=b)
    first = as_features("a", a)
    second = as_features("b", b, width=first.shape[1])
    require(min(len(first), len(second)) > 1, _TOO_FEW_ROWS)
    return _fids(first, np.arange(len(first))[None], second)[0]


@checked
def task_fids(features: ArrayLike, *, tasks: ArrayLike, reference: ArrayLike) -> jax.Array:
    """``fid(features[rows], reference)`` for each row of ``tasks``, ``[t, n]``; -1 pads a smaller task.

    The reference is factored once and each image projected once, which leaves a small SVD for each task.

    >>> features = np.array([[0.0], [2.0], [4.0]])
    >>> task_fids(features, tasks=[[0, 1, -1], [1, 2, -1]], reference=features[:2]).round(3).tolist()
    [0.0, 4.0]
    """
    require_aligned("columns", features=features, reference=reference)
    images = as_features("features", features)
    base = as_features("reference", reference, width=images.shape[1])
    rows = as_integers("tasks", tasks, tasks=None, rows=None)
    require((rows >= -1) & (rows < len(images)), f"tasks must be rows 0 to {len(images) - 1}, or -1.")
    require(min(rows.shape[1], len(base)) > 1, _TOO_FEW_ROWS)
    require((rows >= 0).sum(1) > 1, "Each task needs 2 or more rows for its covariance.")
    return _fids(images, rows, base)


@jax.jit
def _fids(features: jax.Array, tasks: jax.Array, reference: jax.Array) -> jax.Array:
    root = compress(centre(reference)) / np.sqrt(len(reference) - 1).item()
    shifted = features - reference.mean(0, keepdims=True)
    projected, trace = products(shifted, root), jnp.sum(root**2)

    def one(rows: jax.Array) -> jax.Array:
        counted = (rows >= 0)[:, None]

        def moments(x: jax.Array) -> tuple[jax.Array, jax.Array]:
            mean = x[rows].mean(0, where=counted, keepdims=True)
            return mean, jnp.where(counted, x[rows] - mean, 0) / jnp.sqrt(counted.sum() - 1)

        offset, spread = moments(shifted)
        overlap = jnp.linalg.svdvals(moments(projected)[1].T).sum()
        return jnp.sum(offset**2) + jnp.maximum(jnp.sum(spread**2) + trace - 2 * overlap, 0)

    return jax.lax.map(one, tasks)


@checked
def emd(
    a: ArrayLike, b: ArrayLike, *, a_weights: ArrayLike | None = None, b_weights: ArrayLike | None = None
) -> jax.Array:
    """Earth mover's distance between weighted points ``[A, D]`` and ``[B, D]``, such as class means.

    ``min_P sum P_ij |a_i - b_j|`` over plans whose marginals are the weights; 0 or more. Weights may be
    counts, and are equal by default. SciPy solves the transport exactly, on the host; its plan and prices
    give the gradient. Cui et al., "Large scale fine-grained categorization and domain-specific transfer
    learning", CVPR 2018.

    >>> float(emd([[0.0], [4.0]], [[0.0]], a_weights=[3, 1]))
    1.0
    """
    require_aligned("columns", a=a, b=b)
    require_aligned("index", a=a, a_weights=a_weights)
    require_aligned("index", b=b, b_weights=b_weights)
    first = as_features("a", a)
    second = as_features("b", b, width=first.shape[1])
    supply = _nonzero_weights("a_weights", a_weights, points=len(first))
    demand = _nonzero_weights("b_weights", b_weights, points=len(second))
    return _emd(first, second, supply, demand)


def _nonzero_weights(name: str, given: Any, **axis: Any) -> Array:
    """Weights along one named axis that are not all 0. None gives equal ones."""
    weights = as_weights(name, np.ones(*axis.values()) if given is None else given, **axis)
    require(weights.max() > 0, f"{name} must not be all zero.")
    return weights


@jax.jit
def _emd(a: jax.Array, b: jax.Array, supply: jax.Array, demand: jax.Array) -> jax.Array:
    cost = jax.lax.map(lambda point: norm(b - point[None]), a)
    problem = (cost, supply / supply.sum(), demand / demand.sum())
    fixed = jax.lax.stop_gradient(problem)
    shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in problem)
    slopes = jax.pure_callback(_transport, shapes, *fixed, vmap_method="sequential")
    # Zero, with a slope.
    moved = sum(jnp.sum(slopes[side] * (problem[side] - fixed[side])) for side in (1, 2))
    return jnp.sum(slopes[0] * cost) + moved


def _transport(*problem: Array) -> tuple[np.ndarray, ...]:
    """The cheapest plan, and the price of a unit of weight at each point; NaN if any value is bad."""
    from scipy import optimize, sparse

    cost, supply, demand = (np.asarray(x, np.float64) for x in problem)
    solution = [np.full(x.shape, np.nan) for x in problem]
    if np.isfinite(cost).all() and all(((x >= 0) & (x <= 1)).all() for x in (supply, demand)):
        scale, cells = cost.max() or 1.0, np.arange(cost.size)
        ends = np.concatenate([cells // len(demand), len(supply) + cells % len(demand)])
        result = optimize.linprog(
            cost.ravel() / scale,
            A_eq=sparse.csc_array((np.ones(ends.size), (ends, np.tile(cells, 2)))),
            b_eq=np.concatenate([supply / supply.sum(), demand / demand.sum()]),
            options={"presolve": False},
        )
        if result.success:
            solution = [
                result.x.reshape(cost.shape),
                *np.split(scale * result.eqlin.marginals, [len(supply)]),
            ]
    return tuple(part.astype(x.dtype) for part, x in zip(solution, problem, strict=True))


@checked
def task2vec_distance(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """The symmetric distance of two Task2Vec embeddings ``[filters]``, from 0 (alike) to 1.

    The cosine distance of ``a / (a + b)`` and ``b / (a + b)``; a filter that is zero in both is left out.
    Achille et al., "Task2Vec: task embedding for meta-learning", ICCV 2019.

    >>> round(float(task2vec_distance([3.0, 1.0], [1.0, 3.0])), 3)
    0.4
    """
    require_aligned("index", a=a, b=b)
    first = _nonzero_weights("a", a, filters=None)
    return _task2vec_distance(first, _nonzero_weights("b", b, filters=len(first)))


@jax.jit
def _task2vec_distance(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum((unit_rows(divide(a, a + b)) - unit_rows(divide(b, a + b))) ** 2) / 2
