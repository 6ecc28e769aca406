from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtask.models import Conv4, ResNet, make_backbone, normalise

TINY = {
    "conv4": partial(Conv4, width=4),
    "resnet": partial(ResNet, stages=(1,), width=4),
    "resnetv2": partial(ResNet, stages=(1, 1), width=4, preactivation=True),
}
IMAGES = np.random.default_rng(0).standard_normal((8, 16, 16, 3), dtype=np.float32)


def shapes(backbone, size):
    images = jax.ShapeDtypeStruct((2, size, size, 3), jnp.float32)
    return jax.eval_shape(partial(backbone.init_with_output, train=False), jax.random.key(0), images)


def random_variables(backbone):
    rng = np.random.default_rng(1)
    drawn = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype("f"), shapes(backbone, 16)[1])
    return {"params": drawn["params"], "batch_stats": jax.tree.map(np.exp, drawn["batch_stats"])}


@pytest.mark.parametrize(
    ("name", "published", "width"),
    [
        ("resnet18", 11_689_512, 512),
        ("resnet34", 21_797_672, 512),
        ("resnet50", 25_557_032, 2048),
        ("resnet101", 44_549_160, 2048),
        ("resnet50v2", 25_549_352, 2048),
    ],
)
def test_resnets_have_the_published_number_of_weights(name, published, width):
    features, variables = shapes(make_backbone(name), 224)
    classifier = 1000 * (width + 1)
    assert features.shape == (2, 7, 7, width)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) + classifier == published


def test_conv4_gives_1600_features_at_84_px_and_a_larger_map_for_relationnet():
    backbone = make_backbone("conv4")
    assert jax.eval_shape(backbone.pool, shapes(backbone, 84)[0]).shape == (2, 1600)
    assert shapes(make_backbone("conv4", keep_resolution=True), 84)[0].shape == (2, 21, 21, 64)


def test_mistakes_name_the_remedy():
    with pytest.raises(ValueError, match=r"'vgg'.*conv4, resnet12, resnet18"):
        make_backbone("vgg")
    with pytest.raises(ValueError, match="16 px or more, not 8"):
        shapes(Conv4(), 8)


def test_normalise_takes_bytes():
    pixels = np.uint8([[0, 128, 255]])
    expected = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with jax.numpy_rank_promotion("raise"):
        np.testing.assert_allclose(normalise(pixels), expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["conv4", "resnet"])
def test_bfloat16_keeps_float32_weights_and_nearly_the_same_features(name):
    exact, rounded = TINY[name](), TINY[name](dtype=jnp.bfloat16)
    assert {leaf.dtype for leaf in jax.tree.leaves(shapes(rounded, 16))} == {np.dtype("float32")}
    variables = random_variables(exact)
    with jax.numpy_rank_promotion("raise"):
        expected, got = (
            jax.jit(partial(net.apply, train=True))(variables, IMAGES) for net in (exact, rounded)
        )
    assert 0 < np.linalg.norm(got - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["conv4", "resnetv2"])
def test_a_batch_split_over_a_named_axis_equals_the_whole(name):
    variables = random_variables(TINY[name]())
    whole, split = (
        partial(TINY[name](axis_name=axis).apply, variables, train=True, mutable="batch_stats")
        for axis in (None, "parts")
    )
    features, statistics = jax.jit(whole)(IMAGES)
    mapped = jax.vmap(split, axis_name="parts", out_axes=(0, None))
    parts, shared = jax.jit(mapped)(IMAGES.reshape(4, 2, 16, 16, 3))
    np.testing.assert_allclose(np.concatenate(parts), features, atol=1e-4)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5), shared, statistics)


@pytest.mark.parametrize("backbone", [Conv4(2, jnp.float64), ResNet((1,), width=2, dtype=jnp.float64)])
def test_second_derivatives_agree_with_finite_differences(backbone):
    with jax.enable_x64():
        variables = jax.tree.map(np.float64, random_variables(backbone))
        direction = jax.tree.map(np.cos, variables["params"])

        def slope(params):
            gradient = jax.grad(
                lambda p: jnp.sin(backbone.apply({**variables, "params": p}, IMAGES, True)).sum()
            )
            return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(gradient(params)))

        measure = jax.jit(jax.value_and_grad(slope))
        (ahead, _), (behind, _), (_, gradient) = (
            measure(jax.tree.map(lambda p, d, step=step: p + step * d, variables["params"], direction))
            for step in (1e-7, -1e-7, 0)
        )
        derivative = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
        assert derivative == pytest.approx((float(ahead) - float(behind)) / 2e-7, rel=1e-5)
