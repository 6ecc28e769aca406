"""The errors of the counted and the held-out conditional entropy, against known truths.

    python experiments/estimators.py [--toy]

The source is uniform. With a chance of `dependence` the target, of 10 classes, is a function of it, and
otherwise uniform. Errors are in nats: the mean over 50 samples, with the root mean square in brackets.
"""

import argparse

import jax
import numpy as np
from scipy.stats import entropy

import jaxtask

TARGET_CLASSES, SAMPLES = 10, 50
SIZES = [(100, 10), (1000, 10), (1000, 50), (1000, 1000), (10_000, 1000), (100_000, 1000)]


def errors(rows, classes, dependence):
    """The truth, and each estimator's error on each sample."""
    rng = np.random.default_rng(0)
    source = rng.integers(0, classes, (SAMPLES, rows))
    noise = rng.integers(0, TARGET_CLASSES, source.shape)
    target = np.where(rng.random(source.shape) < dependence, source % TARGET_CLASSES, noise)
    truth = entropy((1 - dependence) / TARGET_CLASSES + dependence * np.eye(TARGET_CLASSES)[0])

    def estimates(z, y):
        labels = {"source": z, "target": y, "num_source": classes, "num_target": TARGET_CLASSES}
        return [jaxtask.conditional_entropy(**labels, estimator=name) for name in ("plugin", "heldout")]

    return truth, np.array(jax.vmap(estimates)(source, target)) - truth


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--toy", action="store_true", help="Only the smallest size.")
    sizes = SIZES[:1] if parser.parse_args(arguments).toy else SIZES
    print("| Rows | Source classes | Dependence | Truth | Counted | Held out |\n|--:|--:|--:|--:|--:|--:|")
    for rows, classes in sizes:
        for dependence in (0, 0.5, 1):
            truth, found = errors(rows, classes, dependence)
            cells = " | ".join(f"{x.mean():+.3f} ({np.sqrt(np.mean(x**2)):.3f})" for x in found)
            print(f"| {rows:,} | {classes:,} | {dependence} | {truth:.3f} | {cells} |")


if __name__ == "__main__":
    main()
