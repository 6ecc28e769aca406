import jax
import numpy as np
import pytest

import jaxtask

RNG = np.random.default_rng(0)
ATTRIBUTES, LABELS = RNG.random((12, 6)), RNG.integers(0, 3, (32, 2))
TASKS = RNG.random((32, 12)).argsort(1)[:, :2]


def entropies(labels):
    matrix = jaxtask.conditional_entropy_matrix(sources=labels, targets=labels, num_source=3, num_target=3)
    return matrix[0, 1] + jaxtask.hardness(labels[:, 0])


def distances(tasks):
    mean = jaxtask.mean_task_distance(ATTRIBUTES, novel_tasks=tasks, train_tasks=TASKS).mean()
    return mean + jaxtask.explain_task_distance(ATTRIBUTES, novel_task=[0, 1], train_tasks=tasks).distance


def many_ways(x):
    return jaxtask.task_distance(jax.numpy.tile(x, (6, 1)), np.tile(ATTRIBUTES[:, :3], (3, 1)))


def features(x):
    return jaxtask.task_distance(x[:, :1], ATTRIBUTES[:2, :1]) + jaxtask.knn_accuracy(x, LABELS[: len(x), 0])


def machines(x):
    return jaxtask.linear_svm(x, LABELS[: len(x)] > 0).bias.sum()


def probes(x):
    return jaxtask.probe(x, np.arange(len(x)) % 2).log_loss


@pytest.mark.parametrize(
    ("function", "rows"),
    [
        (entropies, LABELS),
        (distances, TASKS),
        (features, ATTRIBUTES.reshape(24, 3)),
        *((f, ATTRIBUTES.reshape(24, 3)) for f in (machines, many_ways, probes)),
    ],
)
def test_each_shard_gets_its_own_value(function, rows):
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "rows")
    sharded = jax.shard_map(
        lambda x: function(x)[None], mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows")
    )
    np.testing.assert_allclose(jax.jit(sharded)(rows), [function(x) for x in np.split(rows, 4)], atol=1e-6)


def test_explicitly_sharded_rows_are_counted_together():
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "rows", axis_types=(jax.sharding.AxisType.Explicit,))
    labels = jax.device_put(LABELS[:, 0], jax.NamedSharding(mesh, jax.P("rows")))
    assert jax.jit(jaxtask.hardness)(labels) == pytest.approx(float(jaxtask.hardness(LABELS[:, 0])))
