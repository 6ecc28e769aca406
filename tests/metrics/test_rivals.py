import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, cosine
from scipy.stats import wasserstein_distance

from jaxtask import emd, fid, task2vec_distance, task_fids


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def textbook_fid(a, b):
    first, second = np.cov(a.T), np.cov(b.T)
    return np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(first + second - 2 * sqrtm(first @ second).real)


def test_fid_of_few_wide_features_is_zero_and_then_the_shift():
    features, shift = normal(10, 64), normal(64, seed=1)
    assert 0 <= fid(features, features) < 1e-4
    assert fid(features, features + shift) == pytest.approx(shift @ shift, rel=1e-5)


def test_fid_is_the_textbook_value_whatever_the_offset_or_type():
    a, b = np.rint(9 * normal(12, 5)), np.rint(normal(40, 5, seed=1) @ normal(5, 5, seed=2) * 9)
    for found in (fid(a, b), fid(b, a), fid(a.astype(int), b.astype(int)), fid(a + 1e4, b + 1e4)):
        assert found == pytest.approx(textbook_fid(a, b), rel=1e-4)


def test_many_tasks_share_a_reference_under_any_transformation():
    features, reference = normal(30, 5), 2 * normal(40, 5, seed=1)
    tasks = np.arange(24).reshape(2, 12)
    expected = [textbook_fid(features[rows], reference) for rows in tasks]
    np.testing.assert_allclose(
        jax.jit(jax.vmap(fid, (0, None)))(features[tasks], reference), expected, rtol=1e-4
    )
    tasks[1, 8:] = -1
    expected[1] = textbook_fid(features[12:20], reference)
    np.testing.assert_allclose(task_fids(features, tasks=tasks, reference=reference), expected, rtol=1e-4)
    with pytest.raises(ValueError, match="rows 0 to 29"):
        task_fids(features, tasks=tasks + 20, reference=reference)
    assert np.isnan(jax.jit(task_fids)(features, tasks=tasks + 20, reference=reference)).all()


def test_fid_has_the_right_gradient_beside_dead_features():
    a, b, step = normal(12, 4), normal(40, 4, seed=1), normal(40, 4, seed=2)
    slope = jax.jit(jax.grad(fid, 1))(*(np.pad(x, ((0, 0), (0, 2))) for x in (a, b)))
    expected = (textbook_fid(a, b + 1e-5 * step) - textbook_fid(a, b - 1e-5 * step)) / 2e-5
    assert np.isfinite(slope).all()
    assert np.sum(slope[:, :4] * step) == pytest.approx(expected, rel=1e-3)


def test_emd_of_equal_weights_is_the_best_matching():
    a, b = normal(3, 6, 4), normal(6, 4, seed=1)
    costs = [cdist(points, b) for points in a]
    expected = [cost[linear_sum_assignment(cost)].mean() for cost in costs]
    np.testing.assert_allclose(jax.jit(jax.vmap(emd, (0, None)))(a, b), expected, rtol=1e-5)
    assert emd(1e-9 * a[0], 1e-9 * b) == pytest.approx(1e-9 * expected[0], rel=1e-5, abs=0)
    on_devices = jax.pmap(emd, in_axes=(0, None), devices=jax.devices("cpu")[:3])(a, b)
    np.testing.assert_allclose(on_devices, expected, rtol=1e-5)


def test_weighted_emd_and_its_gradients_on_a_line():
    def expected(a, weights):
        return wasserstein_distance(a[:, 0], b[:, 0], weights, other)

    a, b, weights, other = normal(3, 1), normal(7, 1, seed=1), np.array([5.0, 1, 3]), np.arange(7) ** 1.5
    value, slopes = jax.jit(jax.value_and_grad(lambda a, w: emd(a, b, a_weights=w, b_weights=other), (0, 1)))(
        a, weights
    )
    assert value == pytest.approx(expected(a, weights), rel=1e-5)
    for i, step in enumerate(1e-6 * np.eye(3)):
        moved = np.array([expected(a + step[:, None], weights), expected(a, weights + step)])
        np.testing.assert_allclose(
            [slopes[0][i, 0], slopes[1][i]], (moved - expected(a, weights)) / 1e-6, atol=1e-4
        )


def test_emd_to_itself_is_zero_with_a_finite_gradient():
    points = normal(6, 4)
    value, slope = jax.jit(jax.value_and_grad(emd))(points, points)
    assert value == 0
    assert np.isfinite(slope).all()


def test_task2vec_distance_is_a_cosine_distance_that_skips_dead_filters():
    a, b = normal(2, 9) ** 2
    expected = cosine(a / (a + b), b / (a + b))
    assert task2vec_distance(1e-20 * a, 1e-20 * b) == pytest.approx(expected, rel=1e-5)
    value, slope = jax.jit(jax.value_and_grad(task2vec_distance))(np.append(a, 0), np.append(b, 0))
    assert value == pytest.approx(expected, rel=1e-5)
    assert np.isfinite(slope).all()
    assert task2vec_distance(a, a) == 0


@pytest.mark.parametrize(
    ("distance", "good"), [(fid, normal(6, 4)), (emd, normal(6, 4)), (task2vec_distance, np.ones(9))]
)
def test_nan_raises_when_concrete_and_spreads_when_traced(distance, good):
    bad = jnp.asarray(good).at[0].set(np.nan)
    with pytest.raises(ValueError, match=r"NaN|finite"):
        distance(bad, good)
    assert np.isnan(jax.jit(distance)(good, bad))
    with pytest.raises(ValueError, match="shape"):
        distance(good, good[..., :2])


def test_one_row_and_bad_weights_are_refused():
    points = normal(6, 4)
    with pytest.raises(ValueError, match="2 or more rows"):
        fid(points[:1], points)
    with pytest.raises(ValueError, match="not negative"):
        emd(points, points, a_weights=-np.ones(6))
    assert np.isnan(jax.jit(emd)(points, points, a_weights=-np.ones(6)))
