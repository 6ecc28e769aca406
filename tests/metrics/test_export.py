import jax
import numpy as np
import pytest

import jaxtask


def entropies(labels):
    source, target = labels[:, 0], labels[:, 1]
    counts = jaxtask.LabelCounts.zeros(num_source=3, num_target=3).update(source=source, target=target)
    return (
        jaxtask.conditional_entropy(source=source, target=target, estimator="heldout"),
        jaxtask.entropy_table(sources=labels, targets=labels, num_source=(3, 40), num_target=3),
        counts.conditional_entropy(),
    )


def distances(attributes):
    def total(attributes, way, method):
        tasks = np.arange(2 * way).reshape(2, way)
        bulk = jaxtask.mean_task_distance(attributes, novel_tasks=tasks, train_tasks=tasks, method=method)
        return bulk.sum() + jaxtask.task_distance(attributes[:way], attributes[way:], method)

    return (
        total(attributes, 3, "exact"),
        total(attributes, 3, "marginal"),
        jax.grad(total)(attributes, 8, "exact"),
        total(attributes, 40, "exact"),
    )


def machines(features):
    return jaxtask.linear_svm(features, features > 0)


def heads(features):
    labels = np.arange(len(features)) % 3
    return jaxtask.fit_head(features, labels).logits(features), jaxtask.probe(features, labels).predictions


def scores(features):
    labels = np.arange(len(features)) % 3
    return (
        [
            score(features, labels)
            for score in (jaxtask.knn_accuracy, jaxtask.logme, jaxtask.h_score, jaxtask.transrate)
        ],
        jaxtask.leep(jax.nn.softmax(features), labels),
        jaxtask.fid(features, 2 * features),
    )


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (entropies, np.zeros((500, 2), np.int32)),
        (distances, np.zeros((80, 4), np.float32)),
        (machines, np.zeros((16, 4), np.float32)),
        (heads, np.zeros((40, 6), np.float32)),
        (scores, np.zeros((40, 6), np.float32)),
    ],
)
def test_metrics_lower_for_accelerators_without_leaving_the_device_or_rounding(function, argument):
    exported = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(argument)
    assert exported.platforms == ("cuda", "tpu")
    assert "callback" not in exported.mlir_module()
    products = [line for line in exported.mlir_module().splitlines() if "stablehlo.dot_general" in line]
    assert [line for line in products if "HIGHEST" not in line] == []  # GPUs would use TF32, TPUs bfloat16.
