from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxtask.models import convolution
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


def reference(x, kernel, stride=1):
    padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layout)


def layer(x, kernel, stride=1):
    module = convolution.Convolution(kernel.shape[-1], len(kernel), stride, x.dtype)
    return module.apply({"params": {"kernel": kernel}}, x)


@pytest.fixture
def small_is_large(monkeypatch):
    """Sends small convolutions the way of large ones, a few images at a time."""
    for name in ("_LEAST_PRODUCTS", "_WINOGRAD_CHANNELS", "_WINOGRAD_TILES"):
        monkeypatch.setattr(convolution, name, 0)
    monkeypatch.setattr(convolution, "_TILES_PER_CHUNK", 12)
    monkeypatch.setattr(convolution, "_VALUES_PER_CHUNK", 1000)
    monkeypatch.setattr(convolution, "_by_products", convolution._by_products.__wrapped__)  # not cached


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((2, 1, 1, 3), 3, 1),
        ((2, 2, 5, 3), 3, 1),
        ((2, 2, 3, 3), 3, 2),
        ((2, 4, 3, 3), 1, 2),
        ((2, 4, 1, 3), 7, 2),
        ((2, 4, 8, 3), 3, 1),
        ((7, 5, 7, 3), 3, 1),  # Seven images make the last part overlap.
        ((7, 6, 5, 3), 3, 2),
        ((2, 9, 6, 3), 7, 2),
        ((2, 5, 6, 3), 1, 2),
    ],
)
def test_each_form_of_convolution_equals_xlas(small_is_large, shape, size, stride):
    arguments = normal(*shape), normal(size, size, 3, 4) / size
    assert_same_with_gradients(partial(layer, stride=stride), partial(reference, stride=stride), *arguments)


def test_a_large_convolution_is_exact_to_float32s_rounding_and_bfloat16s():
    x, kernel = normal(9, 14, 14, 64), normal(3, 3, 64, 64) / 24
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0,), (1,), (1,), (0,)]), (3, 3), (1, 2))
    expected = np.tensordot(windows.astype(float), kernel, [(4, 5, 3), (0, 1, 2)])
    in_training = jax.jit(lambda *arguments: jax.vjp(layer, *arguments)[0])
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(in_training(x, kernel), expected, atol=2e-5)
    rounded = in_training(x.astype(jnp.bfloat16), kernel)
    assert rounded.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float32(rounded), expected, atol=0.03)


def slopes(convolve):
    return jax.grad(lambda x, kernel: jnp.sin(convolve(x, kernel)).mean(), (0, 1))


def over_devices(convolve):
    def both(x, kernel):
        return slopes(convolve)(x, kernel)[1]

    mesh = jax.sharding.Mesh(jax.devices()[:1], "devices")
    return jax.shard_map(both, mesh=mesh, in_specs=(jax.P("devices"), jax.P()), out_specs=jax.P())


TRANSFORMATIONS = {
    "reverse twice": lambda f: jax.grad(lambda *a: sum((g**2).sum() for g in slopes(f)(*a)), (0, 1)),
    "forward over reverse": lambda f: lambda *a: jax.jvp(slopes(f), a, a),
    "vmap": lambda f: lambda x, kernel: jax.vmap(slopes(f), (None, 1))(x, jnp.stack([kernel, -kernel], 1)),
    "shard_map": over_devices,
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_a_convolution_by_products_can_be_transformed(small_is_large, name):
    arguments = normal(4, 5, 5, 2), normal(3, 3, 2, 3) / 3
    got, expected = (jax.jit(TRANSFORMATIONS[name](form))(*arguments) for form in (layer, reference))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-6), got, expected)


def test_a_convolution_by_products_runs_outside_jit(small_is_large):
    arguments = normal(4, 5, 5, 2), normal(3, 3, 2, 3)
    got, expected = (slopes(form)(*arguments) for form in (layer, reference))
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), got, expected)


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

    def run(norm, params, *arguments):
        y, updated = norm.apply(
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


def test_only_the_cpu_gets_the_cpus_convolutions():
    layer, x = convolution.Convolution(64, 3), jax.ShapeDtypeStruct((8, 32, 32, 64), jnp.float32)
    gradients = jax.jit(jax.value_and_grad(lambda *given: jnp.square(layer.apply(*given)).sum(), (0, 1)))

    def operations(platform):
        exported = jax.export.export(gradients, platforms=[platform])(
            jax.eval_shape(layer.init, jax.random.key(0), x), x
        )
        return exported.mlir_module().count("stablehlo.convolution"), "dot_general" in exported.mlir_module()

    assert [operations(platform) for platform in ("cuda", "tpu", "cpu")] == [
        (3, False),
        (3, False),
        (0, True),
    ]
