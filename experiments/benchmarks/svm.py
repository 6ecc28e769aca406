"""jaxtask.linear_svm beside scikit-learn's LinearSVC, on 40 targets: time, peak memory and agreement.

    python experiments/benchmarks/svm.py [--features FILE [--celeba FOLDER]] [--only TEXT] [--toy]

FILE is an .npz of `features` and `labels`. If it is absent, it is made from a Conv4 that learns Male for 500
steps on 16,000 CelebA faces at 32 px. The other cases have generated features, correlated and never negative,
and show how time and memory grow. Each case runs in a process of its own. LinearSVC fits an even sample of
the targets on one core, and its time is scaled up; it sits the larger cases out.
"""

import argparse
import dataclasses
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from measures import median_time, peak_megabytes, timed

TARGETS = 40


def save_face_features(folder, file):
    from jaxtask.data import load
    from jaxtask.runs import TrainSettings, train

    faces = load(folder)
    present = {path.name for path in Path(folder).rglob("*.jpg")}
    rows = [row for row in faces.rows("train") if Path(faces.images.name(row)).name in present][:16_000]
    faces = dataclasses.replace(faces.subset(rows), splits={"train": np.arange(len(rows))})
    with tempfile.TemporaryDirectory() as out:
        features = train(faces, TrainSettings(task="Male", steps=500), out).features(dataset=faces)
    np.savez(file, features=features, labels=faces.labels[:, :TARGETS].astype(np.int8))


def stored(file):
    arrays = np.load(file)
    return arrays["features"], arrays["labels"]


def generated(rows, width):
    """A random ReLU layer on 64 causes, which also decide the labels, with noise: 2 to 50% are yes."""
    rng = np.random.default_rng(0)
    causes = rng.standard_normal((rows, 64), np.float32)
    features = causes @ rng.standard_normal((64, width), np.float32) / 8
    scores = causes @ rng.normal(size=(64, TARGETS)) / 8 + rng.normal(0, 0.5, (rows, TARGETS))
    return features.clip(0, out=features), scores > np.linspace(0, 2.3, TARGETS)


def objective(scores, labels, weights, bias):
    return (weights @ weights + bias**2) / 2 + (
        np.maximum(1 - np.where(labels, scores, -scores), 0) ** 2
    ).sum()


def against_peer(features, labels, svm, targets):
    """The peer's time for all targets, our worst objective as a share of its own, and the least agreement."""
    from sklearn.svm import LinearSVC

    seconds, ratios, agreements = [], [], []
    for target in targets:
        peer, y = LinearSVC(), labels[:, target]
        seconds.append(timed(lambda: peer.fit(features, y).coef_)[0])  # noqa: B023
        fits = (svm.weights[:, target], svm.bias[target]), (peer.coef_[0], peer.intercept_[0])
        ours, theirs = (features @ weights.astype(float) + bias for weights, bias in fits)
        ratios.append(objective(ours, y, *fits[0]) / objective(theirs, y, *fits[1]))
        agreements.append(np.mean((ours > 0) == (theirs > 0)))
    return np.mean(seconds) * labels.shape[1], max(ratios), min(agreements)


def measure(name, make, sampled):
    import jax

    import jaxtask

    features, labels = make()
    fits = []

    def fit():
        fits.append(jax.device_get(jaxtask.linear_svm(features, labels)))

    first, warm, peak = timed(fit)[0], median_time(fit, 3 * (len(features) > 1000)), peak_megabytes()
    peer = "| | | |"
    if sampled:
        targets = (2 * np.arange(sampled) + 1) * labels.shape[1] // (2 * sampled)
        theirs, ratio, agreement = against_peer(features, labels, fits[0], targets)
        assert ratio < 1.001
        peer = f"{theirs:.1f} ({sampled} targets) | {theirs / warm:.0f} | {ratio:.6f} | {agreement:.2%} |"
    return (
        f"| {name}, {len(features):,} x {features.shape[1]} | {warm:.2f} | {first:.1f} | {peak:,.0f} "
        f"| {fits[0].converged.sum()} | {peer} {jax.devices()[0].device_kind} |"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--features", type=Path, help="An .npz of real features and labels.")
    parser.add_argument("--celeba", help="The CelebA folder, from which to make that file.")
    parser.add_argument("--only", default="", help="Only the cases with this text in their name.")
    parser.add_argument("--toy", action="store_true", help="A quick check.")
    options = parser.parse_args(arguments)
    missing = options.features and not options.features.exists()
    if missing and not options.celeba:
        parser.error(f"There is no {options.features}. Give --celeba to make it.")

    cases = [("Real", partial(stored, options.features), 8)] if options.features else []
    sizes = [(500, 16, 2)] if options.toy else [(16_000, 512, 2), (40_000, 512, 0), (160_000, 512, 0)]
    cases += [("Generated", partial(generated, rows, width), sampled) for rows, width, sampled in sizes]
    print(
        "| Features | jaxtask, s | First call, s | Peak host MB | Converged | LinearSVC, s | Times faster "
        "| Worst ratio of objectives | Least share of equal predictions | Device |"
    )
    print("|---|" + "--:|" * 8 + "---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        if missing:
            pool.submit(save_face_features, options.celeba, options.features).result()
        for case in (case for case in cases if options.only in case[0]):
            print(pool.submit(measure, *case).result(), flush=True)


if __name__ == "__main__":
    main()
