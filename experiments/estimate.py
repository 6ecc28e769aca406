"""Checks `jaxtask estimate` against the same model on other images.

tasks:      2,000 CelebA faces against the errors of Tran et al.'s dedicated networks, beside hardness.
honesty:    bias, and the share of 90% intervals that hold, from 2 images a class upward; also on noise.
projection: from a pilot to several times its rows, against the estimate without projecting.
few-shot:   10-way 1-shot accuracy, from 10 pilot images a class.
flips:      with 10% of labels changed, the precision and recall of the labels in doubt.
encoders:   what each of some encoders reaches from small pilots of the design part, all at 112 px.

"held" is the share of intervals that hold the accuracy measured on other images. That measurement has noise
of its own, for which "held_allowing" widens them.
"""

import argparse
import os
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
from jaxtask.data import Dataset, load
from jaxtask.studies.estimate import EstimateSettings, estimate

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument(
    "checks", nargs="+", choices=["tasks", "honesty", "projection", "few-shot", "flips", "encoders"]
)
parser.add_argument("--data", required=True, help="the folder that pilots.py reads")
parser.add_argument("--part", choices=list(pilots.PARTS), default="report")
parser.add_argument("--pilots", type=int, default=60, help="of each size; a tenth as many for 20 tasks")
arguments = parser.parse_args()
rng = np.random.default_rng(0)


@cache
def pool(name, part=arguments.part):
    return pilots.pool(name, arguments.data, part)


def estimated(data, rows, **settings):
    return estimate(data.dataset.subset(rows), EstimateSettings(data.features[rows], curve=False, **settings))


def measured(data, rows, test, task):
    """The balanced accuracy on other rows of the head that these rows give."""
    labels = data.dataset.labels[:, data.dataset.task_index(task)]
    head = jaxtask.fit_head(data.features[rows], labels[rows], groups=data.dataset.groups_of(rows))
    return pd.Series(head.predict(data.features[test]) == labels[test]).groupby(labels[test]).mean().mean()


def of_faces(rows):
    """The accuracy of each of CelebA's tasks, on other training faces and on its test split."""
    data = pool("CelebA")
    labels = data.dataset.labels
    tasks = np.flatnonzero(np.ptp(labels[rows], axis=0))
    heads = jaxtask.fit_head(data.features[rows], labels[rows][:, tasks])
    return {
        name: pd.Series(
            {
                data.dataset.tasks[task]: np.mean(head.predict(data.features[test]) == labels[test, task])
                for task, head in zip(tasks, heads, strict=True)
            }
        )
        for name, test in (("CelebA, as it comes", data.test), ("CelebA, its test split", data.shifted))
    }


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
        rows, test = part(classes, 0, each), part(classes, each, each + 300)
        yield estimated(data, rows, tasks=[task]).tasks.assign(
            truth=measured(data, rows, test, task), tested=len(test)
        )


def noise_pilots(labels, groups):
    """The features tell only the group, if there are groups. The truth is chance."""
    names = tuple(map(str, np.unique(labels)))
    data = Dataset("noise", ("class",), labels[:, None], (names,), "class", groups=groups)
    for _ in range(2 * arguments.pilots):
        features = rng.normal(size=(len(labels), 384))
        if groups is not None:
            features += 2 * rng.normal(size=features.shape)[groups]
        yield estimate(data, EstimateSettings(features, curve=False)).tasks.assign(
            truth=1 / len(names), tested=10**6
        )


def honesty():
    ways = {
        "CUB": (10, 40),
        "Omniglot": (10, 40),
        "miniImageNet": (10,),
        "CLINC": (10, 40),
        "Emotion": (4,),
        "CelebA": (2,),
    }
    for name, way in [(key, count) for key, counts in ways.items() for count in counts]:
        for each in (2, 5, 10) if way < 40 else (5,):
            table = pd.concat(balanced_pilots(pool(name), way, each))
            yield {"data": name, "classes": way, "rows": way * each, **judged(table)}
    for size in (250, 1000):
        found = [
            (estimated(pool("CelebA"), rows).tasks.set_index("task"), of_faces(rows))
            for rows in face_pilots(size)
        ]
        for name in found[0][1]:
            table = pd.concat(
                tasks.assign(truth=truth[name], tested=pilots.TEST_FACES) for tasks, truth in found
            )
            yield {"data": name, "classes": 2, "rows": size, **judged(table)}
    rows = np.arange(160)
    for name, labels, groups in (
        ("Noise", rows[:50] % 10, None),
        ("Noise", rows[:40] % 2, None),
        ("Noise, 40 groups of one class", rows // 4 % 2, rows // 4),
        ("Noise, 4 groups of every class", (rows + rows // 40) % 4, rows // 40),
    ):
        table = pd.concat(noise_pilots(labels, groups))
        yield {"data": name, "classes": labels.max() + 1, "rows": len(labels), **judged(table)}


def projection():
    faces = pool("CelebA")
    tables = [estimated(faces, rows, at=8000).tasks.set_index("task") for rows in face_pilots(1000, 8)]
    found = {
        (name, 1000, 8000): [table.assign(truth=truth, tested=pilots.TEST_FACES) for table in tables]
        for name, truth in of_faces(faces.rows).items()
    }
    for name, more in ("CUB", 24), ("Omniglot", 14), ("CLINC", 40):
        for _ in range(arguments.pilots):
            data, classes = pool(name), classes_of(pool(name), 10)
            truth = measured(data, part(classes, 0, more), part(classes, more), "class")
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
    for name in ("CUB", "Omniglot", "CLINC", "CelebA"):
        data = pool(name)
        rows = data.rows[:2000] if name == "CelebA" else part(classes_of(data, 40), 0, 10)
        labels, changed = data.dataset.labels.copy(), rng.choice(rows, len(rows) // 10, replace=False)
        for column in labels.T:
            present = np.unique(column[rows])
            places = np.searchsorted(present, column[changed]) + rng.integers(1, len(present), len(changed))
            column[changed] = present[places % len(present)]
        disputed = estimated(data._replace(dataset=replace(data.dataset, labels=labels)), rows).disputed
        hits, tasks = np.isin(rows[disputed.row], changed), disputed.task.nunique()
        yield {
            **{"data": name, "rows": len(rows), "tasks_with_doubts": tasks},
            **{
                "precision": hits.sum() / max(len(hits), 1),
                "recall": hits.sum() / max(tasks * len(changed), 1),
            },
        }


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
            row[name] = estimate(
                own, EstimateSettings(model, tasks, image_size=112, curve=False, split="all")
            ).tasks.accuracy.mean()
        yield row


for check in arguments.checks:
    with tempfile.TemporaryDirectory() as cache_folder:  # No pilot is wanted twice.
        os.environ["JAXTASK_CACHE"] = cache_folder
        show(pd.DataFrame(globals()[check.replace("-", "_")]()))
