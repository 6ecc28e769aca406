"""The model scores beside float64 NumPy versions of their formulas."""

from functools import partial

import numpy as np

from experiments.benchmarks import score_formulas
from experiments.benchmarks.timing import Benchmark, Case, Peer, difference


def score(folder, toy, name):
    """The features are shaped like a ResNet's: never negative, and with a falling spectrum."""
    from scipy.special import softmax

    import jaxtask

    rng, (rows, width, classes) = np.random.default_rng(0), (80, 24, 4) if toy else (10_000, 2048, 100)
    labels, normal = rng.integers(classes, size=rows), partial(rng.standard_normal, dtype=np.float32)
    causes = normal((rows, width)) + 0.3 * normal((classes, width))[labels]
    mixing = normal((width, width)) / np.sqrt(np.arange(1, width + 1, dtype=np.float32))[:, None]
    features = np.maximum(causes @ mixing, 0)
    given = softmax(features[:, :1000], axis=1) if name == "leep" else features, labels
    formula = partial(getattr(score_formulas, name), *given)
    return Case(
        lambda: float(getattr(jaxtask, name)(*given)),
        lambda found: difference(found, formula()),
        1e-3,
        [Peer("NumPy", formula)],
    )


BENCHMARKS = [
    Benchmark(f"`{name}`, 10,000 x 2,048", score, (name,))
    for name in ("knn_accuracy", "logme", "h_score", "transrate", "leep")
]
