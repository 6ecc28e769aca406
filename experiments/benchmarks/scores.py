"""The model scores beside float64 NumPy versions of their formulas.

    python experiments/benchmarks/scores.py [--rows N] [--width D] [--classes C] [--repeats N]

Both sides start from the same float32 NumPy arrays. The features are synthetic but shaped like a ResNet's:
not negative, with a falling spectrum. Times are the best of the repeats; the first call includes compilation.
"""

import argparse
import time

import jax
import numpy as np
import pandas as pd
import score_formulas
from scipy.special import softmax

import jaxtask


def timed(function, *arguments):
    start = time.perf_counter()
    value = float(function(*arguments))
    return time.perf_counter() - start, value


def nce(probabilities, labels):
    return jaxtask.nce(source=probabilities.argmax(1), target=labels)


def compare(rows, width, classes, repeats):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=rows)
    causes = rng.normal(size=(rows, width)) + 0.3 * rng.normal(size=(classes, width))[labels]
    mixing = rng.normal(size=(width, width)) / np.sqrt(np.arange(1, width + 1))[:, None]
    features = np.maximum(causes @ mixing, 0).astype(np.float32)
    probabilities = softmax(features[:, :1000], axis=1)
    for ours in (jaxtask.knn_accuracy, jaxtask.logme, jaxtask.h_score, jaxtask.transrate, jaxtask.leep, nce):
        given = probabilities if ours in (jaxtask.leep, nce) else features, labels
        first, value = timed(ours, *given)
        warm = min(timed(ours, *given)[0] for _ in range(repeats))
        peer, expected = min(timed(getattr(score_formulas, ours.__name__), *given) for _ in range(repeats))
        if not np.isclose(value, expected, rtol=1e-3, atol=1e-3):
            raise SystemExit(f"{ours.__name__} is {value}, but its formula gives {expected}.")
        yield {
            "score": ours.__name__,
            "value": value,
            "error": abs(value - expected),
            "first call, s": first,
            "warm, s": warm,
            "NumPy, s": peer,
            "times faster": peer / warm,
        }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, default in (("rows", 10_000), ("width", 2048), ("classes", 100), ("repeats", 2)):
        parser.add_argument(f"--{name}", type=int, default=default)
    size = parser.parse_args()
    print(f"{size.rows:,} x {size.width:,}, {size.classes} classes, on {jax.devices()[0].device_kind}")
    table = pd.DataFrame(compare(size.rows, size.width, size.classes, size.repeats))
    print(table.to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
