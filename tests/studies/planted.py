"""A few-shot run whose answers are known, and which needs no training.

An image is one colour: its class's first three attributes, plus noise. The other attributes mean nothing.
The model's feature is that colour, and it picks the nearest prototype.
"""

from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxtask.data import Attributes, Dataset
from jaxtask.data.sources import ImageArrays
from jaxtask.methods import Method
from jaxtask.runs import Run, TrainSettings
from jaxtask.runs.data import label_digests
from jaxtask.training import Model

NOISE = 0.15
ATTRIBUTES = ("red", "green", "blue", "idle 1", "idle 2", "idle 3")
SETTINGS = TrainSettings(method="protonet", image_size=4, way=3, augmentation="none")
NEAREST = Method(
    init=None,
    loss=None,
    predict=lambda _, query, support: -jnp.square(query[:, None] - support.mean(1)[None]).sum(-1),
    embed=lambda variables, images, parts: variables["scale"] * images[:, 0, 0],
    episodic=True,
)


class PlantedRun(Run):
    @property
    def model(self):
        return Model(NEAREST, self.variables, 4)


def colours(base=30, val=24, novel=24, per_class=40):
    rng, count = np.random.default_rng(0), base + val + novel
    values, labels = rng.random((count, len(ATTRIBUTES))), np.arange(count).repeat(per_class)
    colour = 78 + 100 * (values[labels, :3] + rng.normal(0, NOISE, (len(labels), 3)))
    pixels = np.broadcast_to(colour.clip(0, 255).astype(np.uint8)[:, None, None], (len(labels), 4, 4, 3))
    splits = zip(("base", "val", "novel"), np.split(np.arange(count), [base, base + val]), strict=True)
    return Dataset(
        name="colours",
        tasks=("class",),
        labels=labels[:, None],
        label_names=(tuple(f"c{i}" for i in range(count)),),
        class_task="class",
        class_splits={name: classes for name, classes in splits if len(classes)},
        attributes=Attributes(ATTRIBUTES, values),
        continuous_attributes=Attributes(ATTRIBUTES, values),
        images=ImageArrays(pixels.copy()),
    )


def described(dataset, values):
    """The same data with other attributes."""
    attributes = None if values is None else Attributes(ATTRIBUTES[: values.shape[1]], values)
    return replace(dataset, attributes=attributes, continuous_attributes=attributes)


def run_on(dataset, settings=SETTINGS):
    return PlantedRun(
        folder=Path("planted"),
        settings=settings,
        data=dataset,
        classes=dataset.class_splits["base"],
        class_names=tuple(dataset.class_names[i] for i in dataset.class_splits["base"]),
        attribute_names=(),
        variables={"scale": np.float32(1)},
        step=0,
        best_step=0,
        log=pd.DataFrame(),
        notes=(),
        digests=label_digests(dataset, settings),
    )


def simulated_accuracy(centres, episodes, query=15, seed=0):
    """[tasks, episodes] for 1-shot tasks of class centres [tasks, way, 3], by NumPy alone."""
    tasks, way, _ = centres.shape
    noise = np.random.default_rng(seed).normal(0, NOISE, (tasks, episodes, way, 1 + query, 3))
    points = (centres[:, None, :, None] + noise) / [0.229, 0.224, 0.225]
    support, queries = points[:, :, None, None, :, 0], points[:, :, :, 1:, None]
    return (np.square(queries - support).sum(-1).argmin(-1) == np.arange(way)[:, None]).mean((2, 3))
