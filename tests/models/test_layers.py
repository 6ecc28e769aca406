import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxtask.models.convolution import by_parts, by_product
from jaxtask.models.layers import BatchNorm, halve, halve_overlapping

POOLS = {
    halve: lambda x: nn.max_pool(x, (2, 2), (2, 2)),
    halve_overlapping: lambda x: nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))),
}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def assert_same_with_gradients(ours, theirs, *arguments):
    def outcome(function):
        gradient = jax.grad(lambda values: jnp.sin(function(*values)).sum())
        return jax.tree.leaves(jax.jit(lambda values: (function(*values), gradient(values)))(arguments))

    for got, expected in zip(outcome(ours), outcome(theirs), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("form", "shape", "size", "stride"),
    [
        (by_product, (2, 1, 1, 3), 3, 1),
        (by_product, (2, 2, 5, 3), 3, 1),
        (by_product, (2, 2, 3, 3), 3, 2),
        (by_product, (2, 4, 3, 3), 1, 2),
        (by_product, (2, 4, 1, 3), 7, 2),
        (by_parts, (35, 6, 5, 3), 3, 2),
    ],
)
def test_each_form_of_convolution_equals_xlas(form, shape, size, stride):
    def reference(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (stride,) * 2, [(size // 2,) * 2] * 2, None, None, layout)

    arguments = normal(*shape), normal(size, size, 3, 4)
    assert_same_with_gradients(lambda x, kernel: form(x, kernel, stride), reference, *arguments)


def test_convolution_by_parts_has_second_derivatives():
    def curvature(form):
        gradient = jax.grad(lambda values: jnp.sin(form(*values, 1)).mean())
        return jax.jit(jax.grad(lambda values: sum((part**2).sum() for part in gradient(values))))

    values = normal(20, 3, 3, 2), normal(3, 3, 2, 2)
    for got, expected in zip(curvature(by_parts)(values), curvature(by_product)(values), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("pool", POOLS)
def test_pooling_equals_flaxs_on_odd_and_even_sides(pool):
    assert_same_with_gradients(pool, POOLS[pool], normal(2, 7, 6, 3) - 2)


@pytest.mark.parametrize("pool", POOLS)
def test_a_tie_passes_its_gradient_on_once(pool):
    gradient = jax.jit(jax.grad(lambda x: pool(x).sum()))(np.ones((1, 4, 4, 1), np.float32))
    assert sorted(np.ravel(gradient)) == [0] * 12 + [1] * 4


@pytest.mark.parametrize(("train", "pool"), [(True, None), (True, halve), (False, halve_overlapping)])
def test_batch_norm_then_pooling_equals_flaxs_with_scales_of_either_sign(train, pool):
    params = {"scale": np.float32([1.5, -0.7, 0.3]), "bias": normal(3)}
    statistics = {"mean": normal(3), "var": np.float32([0.5, 1, 2])}

    def run(layer, params, *arguments):
        y, updated = layer.apply(
            {"params": params, "batch_stats": statistics}, *arguments, mutable="batch_stats"
        )
        return y, sum(updated["batch_stats"][name] * weight for name, weight in (("mean", 1), ("var", 3)))

    def ours(params, x):
        y, running = run(BatchNorm(train), params, x, pool)
        return jnp.append(y, running)

    def theirs(params, x):
        y, running = run(nn.BatchNorm(not train, momentum=0.9), params, x)
        return jnp.append(POOLS[pool](y) if pool else y, running)

    assert_same_with_gradients(ours, theirs, params, 2 * normal(4, 5, 6, 3) + 1)
