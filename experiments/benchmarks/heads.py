"""The head, the probe and the SVMs beside scikit-learn."""

import warnings
from functools import partial

import numpy as np

from experiments.benchmarks.timing import ANYWHERE, Benchmark, Case, Peer, difference, in_float64


def generated(rows, width, tasks, classes):
    """Features with a falling spectrum, and labels that they tell in part."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal((rows, width), np.float32) / np.arange(1, width + 1, dtype="f") ** 0.5
    labels = np.stack([rng.permutation(rows) % classes for _ in range(tasks)], 1)
    for column in labels.T:
        features += 0.05 * rng.standard_normal((classes, width), np.float32)[column]
    return features, labels


def head(folder, toy, rows, width, classes, jitted=False):
    import jax

    import jaxtask

    features, labels = generated(*((60, 8, 1, 3) if toy else (rows, width, 1, classes)))

    def probabilities(features, labels=labels[:, 0], **options):
        return jaxtask.fit_head(features, labels, **options).probabilities(features[:100])

    compiled = jax.jit(partial(probabilities, num_classes=labels.max().item() + 1))

    def ours():
        return np.asarray(compiled(features, labels[:, 0])) if jitted else probabilities(features)

    def error(found):
        with in_float64():
            return difference(found, probabilities(features.astype(float)))

    def peer():
        from sklearn.linear_model import LogisticRegressionCV
        from threadpoolctl import threadpool_limits

        # It is faster on one thread than on two.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            LogisticRegressionCV().fit(features, labels[:, 0])

    return Case(ours, error, 0.01, [Peer("`LogisticRegressionCV`", peer)] if rows <= 2000 else [])


def probe(folder, toy):
    import jaxtask

    features, labels = generated(*((80, 4, 2, 2) if toy else (2000, 768, 40, 2)))

    def accuracy(features):
        return np.asarray(jaxtask.probe(features, labels).accuracy)

    def error(found):
        with in_float64():
            return difference(found, accuracy(features.astype(float)))

    def peer():
        from sklearn.linear_model import RidgeCV

        RidgeCV(np.geomspace(1e-3, 1e4, 12), alpha_per_target=True).fit(features, labels)

    return Case(lambda: accuracy(features), error, 0.005, [Peer("`RidgeCV`", peer)])


def svms(folder, toy, targets=40):
    """A random ReLU layer on 64 causes, which also decide the labels, with noise: 2 to 50% are yes.

    The peer fits two of the targets. The error is how far our objective exceeds its own, as a share.
    """
    import jax

    import jaxtask

    rng, (rows, width) = np.random.default_rng(0), (300, 16) if toy else (16_000, 512)
    causes = rng.standard_normal((rows, 64), np.float32)
    features = (causes @ rng.standard_normal((64, width), np.float32) / 8).clip(0)
    scores = causes @ rng.normal(size=(64, targets)) / 8 + rng.normal(0, 0.5, (rows, targets))
    labels, some = scores > np.linspace(0, 2.3, targets), (targets // 4, 3 * targets // 4)

    def peer():
        from sklearn.svm import LinearSVC

        return [LinearSVC().fit(features, labels[:, target]) for target in some]

    def objective(target, weights, bias):
        margins = (features @ weights.astype(float) + bias) * np.where(labels[:, target], 1, -1)
        return (weights @ weights + bias**2) / 2 + (np.maximum(1 - margins, 0) ** 2).sum()

    def error(svm):
        return max(
            abs(
                objective(t, svm.weights[:, t], svm.bias[t]) / objective(t, own.coef_[0], own.intercept_[0])
                - 1
            )
            for t, own in zip(some, peer(), strict=True)
        )

    peers = [Peer("`LinearSVC`", peer, len(some) / targets)]
    return Case(lambda: jax.device_get(jaxtask.linear_svm(features, labels)), error, 1e-3, peers)


BENCHMARKS = [
    Benchmark("`fit_head`, 100 x 768, 2 classes", head, (100, 768, 2)),
    Benchmark("`fit_head`, 2,000 x 768, 2 classes", head, (2000, 768, 2)),
    Benchmark("`fit_head`, 2,000 x 384, 77 classes", head, (2000, 384, 77)),
    Benchmark("`fit_head`, 20,000 x 768, 10 classes", head, (20_000, 768, 10), ANYWHERE),
    Benchmark("`fit_head` under `jit`, 200 x 64, 5 classes", head, (200, 64, 5, True)),
    Benchmark("`probe`, 2,000 x 768, 40 tasks", probe),
    Benchmark("`linear_svm`, 16,000 x 512, 40 targets", svms),
]
