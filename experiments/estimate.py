"""Checks `jaxtask estimate` against the same model on other images.

tasks:      2,000 CelebA faces against the errors of Tran et al.'s dedicated networks, beside hardness.
honesty:    bias, and the share of 90% intervals that hold, from 2 images a class upward; also on noise.
projection: from a pilot to several times its rows, against the estimate without projecting.
few-shot:   10-way 1-shot accuracy, from 10 pilot images a class.
flips:      with 10% of labels changed, the share of as many of the most disputed rows that are those.
encoders:   what each of some encoders reaches from small pilots of the design part, all at 112 px.

"held" is the share of intervals that hold the accuracy measured on other images. That measurement has noise
of its own, for which "held_allowing" widens them.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pilots
from common import show
from tran2019.tran_published import DEDICATED_ACCURACY

import jaxtask
from jaxtask.data import load
from jaxtask.studies.estimate import EstimateSettings, estimate

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument(
    "checks", nargs="+", choices=["tasks", "honesty", "projection", "few-shot", "flips", "encoders"]
)
parser.add_argument("--data", required=True, help="a folder with celeba, cub-sample and omniglot")
parser.add_argument("--part", choices=["design", "report"], default="report")
parser.add_argument("--pilots", type=int, default=60, help="of each size; a tenth as many for 20 tasks")
arguments = parser.parse_args()
rng = np.random.default_rng(0)


@cache
def pool(name, part=arguments.part):
    return pilots.pool(name, arguments.data, part)


def estimated(data, rows, **settings):
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "features.npy"), data.features[rows])
        return estimate(data.dataset.subset(rows), EstimateSettings(path, **settings))


def measured(data, rows, test, task, balanced):
    """The accuracy on other images of the head that these rows give."""
    labels = data.dataset.labels[:, data.dataset.task_index(task)]
    head = jaxtask.probe(data.features[rows], labels[rows])
    called = np.unique(labels[rows])[
        np.argmax(data.features[test] @ np.asarray(head.weights) + np.asarray(head.bias), 1)
    ]
    right = pd.Series(called == labels[test])
    return right.groupby(labels[test]).mean().mean() if balanced else right.mean()


def of_faces(rows, test="test"):
    """The same for all of CelebA's tasks at once."""
    data = pool("CelebA")
    labels, test = data.dataset.labels, getattr(data, test)
    head = jaxtask.probe(data.features[rows], labels[rows])
    scores = np.tensordot(data.features[test], head.weights, 1) + np.asarray(head.bias)
    return pd.Series((scores.argmax(2) == labels[test]).mean(0), data.dataset.tasks)


def classes_of(data, way, task="class"):
    """The shuffled rows of each of some classes."""
    labels = data.dataset.labels[data.rows, data.dataset.task_index(task)]
    return [
        rng.permutation(data.rows[labels == label])
        for label in rng.choice(np.unique(labels), way, replace=False)
    ]


def part(classes, start, stop=None):
    return np.concatenate([rows[start:stop] for rows in classes])


def face_pilots(size, count=None):
    rows = rng.permutation(pool("CelebA").rows)
    return rows[: len(rows) // size * size].reshape(-1, size)[: count or max(1, arguments.pilots // 10)]


def judged(found, value="accuracy", ends=("low", "high")):
    error = 100 * (found[value] - found.truth)
    low, high = (found[end] - found[value] for end in ends)
    noise = 1.645 * np.sqrt(found.truth * (1 - found.truth) / found.tested)
    held = (-error / 100).between(low, high)
    allowing = (-error / 100).between(-np.hypot(low, noise), np.hypot(high, noise))
    return {
        "cases": len(found),
        "truth": found.truth.mean(),
        "bias": error.mean(),
        "error": error.abs().mean(),
        "held": held.mean(),
        "held_allowing": allowing.mean(),
    }


def tasks():
    data = pool("CelebA", "all")
    found = estimated(data, data.rows[:2000]).tasks.set_index("task")
    errors = 1 - pd.Series(DEDICATED_ACCURACY)
    for name, guess, points in (
        ("hardness", found.hardness, found.majority_accuracy),
        ("estimate", 1 - found.accuracy, found.accuracy),
    ):
        yield {"predictor": name, "r": guess.corr(errors), "error": 100 * (1 - points - errors).abs().mean()}


def balanced_pilots(data, way, each):
    for number in range(arguments.pilots):
        task = data.dataset.tasks[number % len(data.dataset.tasks)]
        classes = classes_of(data, way, task)
        rows, test = part(classes, 0, each), part(classes, each) if data.test is None else data.test
        yield estimated(data, rows, tasks=[task]).tasks.assign(
            truth=measured(data, rows, test, task, True), tested=len(test)
        )


def honesty():
    cub = pool("CUB")
    shuffled = replace(cub.dataset, labels=rng.permutation(cub.dataset.labels))
    noise = rng.normal(size=cub.features.shape).astype(np.float32)
    cases = [(name, pool(name), way) for name in ("CUB", "Omniglot") for way in (10, 40)] + [
        ("CelebA", pool("CelebA"), 2)
    ]
    for name, data, way in cases:
        for each in (2, 5, 10):
            yield {
                "data": name,
                "classes": way,
                "rows": way * each,
                **judged(pd.concat(balanced_pilots(data, way, each))),
            }
    for size in (250, 1000):
        found = [
            (rows, estimated(pool("CelebA"), rows).tasks.set_index("task")) for rows in face_pilots(size)
        ]
        for name, test in ("CelebA, as it comes", "test"), ("CelebA, its test split", "shifted"):
            table = pd.concat(
                tasks.assign(truth=of_faces(rows, test), tested=pilots.TEST_FACES) for rows, tasks in found
            )
            yield {"data": name, "classes": 2, "rows": size, **judged(table)}
    for name, data in (
        ("Random labels", cub._replace(dataset=shuffled)),
        ("Noise", cub._replace(features=noise)),
    ):
        yield {"data": name, "classes": 10, "rows": 50, **judged(pd.concat(balanced_pilots(data, 10, 5)))}


def projection():
    faces = pool("CelebA")
    tables = [estimated(faces, rows, at=8000).tasks.set_index("task") for rows in face_pilots(1000, 8)]
    found = {
        (name, 1000, 8000): [table.assign(truth=truth, tested=pilots.TEST_FACES) for table in tables]
        for name, truth in (
            ("CelebA", of_faces(faces.rows)),
            ("CelebA, its test split", of_faces(faces.rows, "shifted")),
        )
    }
    for name, more in ("CUB", 24), ("Omniglot", 14):
        for _ in range(arguments.pilots):
            data, classes = pool(name), classes_of(pool(name), 10)
            truth = measured(data, part(classes, 0, more), part(classes, more), "class", True)
            table = estimated(data, part(classes, 0, 5), at=10 * more).tasks
            table = table.assign(truth=truth, tested=len(part(classes, more)))
            found.setdefault((name, 50, 10 * more), []).append(table)
    for (name, rows, at), tables in found.items():
        table = pd.concat(tables)
        projected = judged(table, "projected", ("projected_low", "projected_high"))
        yield {"data": name, "rows": rows, "at": at, **projected, "unprojected_error": judged(table)["error"]}


def one_shot(data, classes):
    """By brute force on unit features: each image in turn is its class's support."""
    count = min(map(len, classes))
    points = data.features[np.stack([rows[:count] for rows in classes], 1)]
    points /= np.linalg.norm(points, axis=-1, keepdims=True)
    right = np.einsum("qcd,skd->sqck", points, points, optimize=True).argmax(-1) == np.arange(len(classes))
    return right[~np.eye(count, dtype=bool)].mean()


def few_shot():
    data, found = pool("CUB"), []
    for _ in range(4 * arguments.pilots):
        classes = classes_of(data, 10)
        truth = one_shot(data, [rows[10:] for rows in classes])
        found.append(
            estimated(data, part(classes, 0, 10), shot=1).tasks.assign(
                truth=truth, tested=len(part(classes, 10))
            )
        )
    table = pd.concat(found, ignore_index=True)
    yield {"r": table.accuracy.corr(table.truth), **judged(table)}


def flips():
    for name in ("CUB", "Omniglot", "CelebA"):
        data = pool(name)
        rows = data.rows[:2000] if name == "CelebA" else part(classes_of(data, 40), 0, 10)
        labels, changed = data.dataset.labels.copy(), rng.choice(rows, len(rows) // 10, replace=False)
        for column in labels.T:
            present = np.unique(column[rows])
            places = np.searchsorted(present, column[changed]) + rng.integers(1, len(present), len(changed))
            column[changed] = present[places % len(present)]
        disputed = estimated(data._replace(dataset=replace(data.dataset, labels=labels)), rows).disputed
        first = disputed.groupby("task").head(len(changed))
        yield {"data": name, "rows": len(rows), "found": np.isin(rows[first.row], changed).mean()}


def encoders():
    faces = pilots.faces(Path(arguments.data, "celeba"))
    data = {"CelebA": faces.subset(range(500))}
    for name, folder in ("CUB", "cub-sample"), ("Omniglot", "omniglot"):
        whole = load(Path(arguments.data, folder))
        rows = [np.flatnonzero(whole.classes == label)[:10] for label in whole.class_splits["base"][:30]]
        data[name] = whole.subset(np.concatenate(rows))
    for model in (
        pilots.ENCODER,
        "google/vit-base-patch16-224",
        "timm/resnet50.a1_in1k",
        "timm/resnet18.a1_in1k",
    ):
        row = {"model": model}
        for name, own in data.items():
            tasks = own.tasks[:40:2] if name == "CelebA" else [own.class_task]
            row[name] = estimate(own, EstimateSettings(model, tasks, image_size=112)).tasks.accuracy.mean()
        yield row


for check in arguments.checks:
    show(pd.DataFrame(globals()[check.replace("-", "_")]()))
