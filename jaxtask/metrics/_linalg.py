"""Linear algebra that the measures on features share."""

import jax
import jax.numpy as jnp

from jaxtask.metrics._backend import Array


def products(a: Array, b: Array) -> jax.Array:
    """``a @ b.T``, without the rounding that accelerators apply by default."""
    return jnp.einsum("ik,jk->ij", a, b, precision="highest")


def gram(x: jax.Array) -> jax.Array:
    """``x.T @ x``. Large ones are built from blocks, since symmetry saves nearly half the work."""
    if x.shape[1] <= 512:
        return products(x.T, x.T)
    left, right = x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2 :]
    corner = products(left.T, right.T)
    return jnp.block([[gram(left), corner], [corner.T, gram(right)]])


def compress(x: jax.Array) -> jax.Array:
    """A matrix with the same ``x.T @ x`` and no more rows than columns, differentiable at any rank."""
    if x.shape[0] <= x.shape[1]:
        return x
    return products(jnp.linalg.qr(jax.lax.stop_gradient(x))[0].T, x.T)


def norm(x: jax.Array) -> jax.Array:
    """Euclidean length along the last axis, with a zero gradient at zero."""
    squares = jnp.sum(x * x, axis=-1)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def divide(a: jax.Array, b: jax.Array) -> jax.Array:
    """``a / b``, and zero where ``b`` is."""
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))


def rescale(x: jax.Array) -> jax.Array:
    """``x`` over its largest magnitude, so that its squares neither overflow nor vanish."""
    return divide(x, jax.lax.stop_gradient(jnp.abs(x).max()))


def centre(x: jax.Array) -> jax.Array:
    """``x`` less its mean row. A constant column becomes exactly zero."""
    shifted = x - x[:1]
    return shifted - shifted.mean(0, keepdims=True)


def unit_rows(x: jax.Array) -> jax.Array:
    """Rows of length one, or zero."""
    x = rescale(x)
    return divide(x, norm(x)[..., None])
