import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtask import LabelCounts, conditional_entropy, hardness, mutual_information, soft_conditional_entropy

Z = np.random.default_rng(0).integers(0, 5, (4, 3, 8))
Y = (Z + np.random.default_rng(1).integers(0, 2, Z.shape)) % 3


@pytest.mark.parametrize("weighted", [False, True])
def test_counts_through_scan_and_psum_give_the_whole_datas_values(weighted):
    keep = np.random.default_rng(2).random(Z.shape) < 0.8
    weights = np.arange(Z.size).reshape(Z.shape) / 7 if weighted else None

    def on_device(batches):
        def step(counts, batch):
            return counts.update(**batch), None

        start = LabelCounts.zeros(num_source=5, num_target=3, weighted=weighted)
        counts = jax.lax.psum(jax.lax.scan(step, start, batches)[0], "devices")
        return jnp.stack([counts.conditional_entropy(), counts.mutual_information(), counts.hardness()])

    batches = {"source": Z, "target": Y, "where": keep, "weights": weights}
    found = jax.pmap(on_device, "devices", backend="cpu")(batches)
    whole = jax.tree.map(np.ravel, batches)
    expected = [conditional_entropy(**whole), mutual_information(**whole)]
    expected.append(hardness(whole["target"], where=whole["where"], weights=whole["weights"]))
    np.testing.assert_allclose(found, [expected] * 4, atol=1e-6)


def test_merged_counts_are_the_contingency_table():
    empty = LabelCounts.zeros(num_source=2, num_target=2)
    counts = empty.update(source=[0, 0], target=[0, 1]) + empty.update(source=[0, 1], target=[1, 1])
    assert counts.table.tolist() == [[1, 2], [0, 1]]
    expected = conditional_entropy(source=[0, 0, 0, 1], target=[0, 1, 1, 1], estimator="heldout")
    assert counts.conditional_entropy("heldout") == pytest.approx(float(expected))
    with pytest.raises(ValueError, match="No row counts"):
        empty.hardness()
    with pytest.raises(ValueError, match="cannot be merged"):
        counts.merge(LabelCounts.zeros(num_source=1, num_target=2))


def test_a_bad_label_or_an_overflow_is_never_forgotten():
    empty = LabelCounts.zeros(num_source=2, num_target=2)
    update = jax.jit(lambda counts, z: counts.update(source=z, target=[0, 1]))
    spoiled = update(update(empty, np.array([0, 2])), np.array([0, 1]))
    full = empty._replace(table=jnp.full((2, 2), 2**31 - 1))
    for counts in (spoiled, full + full + full):
        assert np.isnan(jax.jit(LabelCounts.hardness)(counts))
        with pytest.raises(ValueError, match="went into these counts"):
            counts.hardness()
    assert full.hardness() == pytest.approx(np.log(2))


def test_soft_labels_extend_hard_ones_with_finite_gradients():
    z, y = Z.ravel(), Y.ravel()
    source, target = np.eye(6)[z], np.eye(3)[y]  # One source class is empty.
    value, gradients = jax.value_and_grad(lambda x: soft_conditional_entropy(**x))(
        {"source": source, "target": target}
    )
    assert value == pytest.approx(float(conditional_entropy(source=z, target=y)), abs=1e-6)
    assert all(np.isfinite(g).all() for g in gradients.values())
    masked = soft_conditional_entropy(
        source=np.where(y[:, None] > 0, source, np.nan), target=target, where=y > 0
    )
    assert masked == pytest.approx(float(conditional_entropy(source=z, target=y, where=y > 0)), abs=1e-6)


def test_soft_gradient_matches_finite_differences_and_survives_saturation():
    def loss(logits):
        return soft_conditional_entropy(source=jax.nn.softmax(logits), target=np.eye(2)[[0, 1, 1, 0]])

    logits, direction = np.random.default_rng(0).normal(size=(2, 4, 3))
    slope = (loss(logits + 0.01 * direction) - loss(logits - 0.01 * direction)) / 0.02
    assert (jax.grad(loss)(logits) * direction).sum() == pytest.approx(float(slope), abs=1e-4)
    for scale in (20, 40, 80, 1000):
        assert np.isfinite(jax.grad(loss)(scale * logits)).all()


def test_soft_labels_refuse_logits():
    logits, target = np.array([[2.0, -1.0], [0.0, 3.0]]), np.eye(2)
    with pytest.raises(ValueError, match="logits"):
        soft_conditional_entropy(source=logits, target=target)
    assert np.isnan(jax.jit(lambda x: soft_conditional_entropy(source=x, target=target))(logits))
