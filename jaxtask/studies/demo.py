"""The demo's two predictions, on handwritten digits, and their checks."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from jaxtask.data import Dataset
from jaxtask.data._images.sources import require_images
from jaxtask.runs import TrainSettings, train
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.evaluation import evaluate
from jaxtask.studies.transfer import Transfer, TransferSettings, measure_transfer

PILOT = 200
SOURCES = ("even", "prime", "five or more", "has a loop", "only straight lines", "is zero")
_LEARNING_RATE = 0.03


def check_estimate(dataset: Dataset, seed: int) -> pd.DataFrame:
    """Each yes/no task's estimate from a pilot's pixels, and what that head then ``measured`` on the rest."""
    pilot = np.sort(np.random.default_rng(seed).choice(dataset.rows("train"), PILOT, replace=False))
    dataset = replace(dataset, splits={"train": pilot, "test": np.setdiff1d(dataset.rows(), pilot)})
    tasks = [task for task, names in zip(dataset.tasks, dataset.label_names, strict=True) if len(names) == 2]
    with TemporaryDirectory(prefix="jaxtask-demo-") as folder:
        images, pixels = require_images(dataset), str(Path(folder, "pixels.npy"))
        np.save(pixels, [np.asarray(images.read(row))[..., 0].ravel() for row in dataset.rows()])
        found = estimate(dataset, EstimateSettings(pixels, tasks, split="train", seed=seed)).tasks
        runs = (
            train(dataset, TrainSettings(backbone=pixels, freeze=True, task=task), Path(folder, str(number)))
            for number, task in enumerate(found.task)
        )
        return found.assign(measured=[evaluate(run).summary.accuracy[0] for run in runs])


def check_sources(dataset: Dataset, steps: int, seed: int) -> Transfer:
    """A small network for each of some sources, transferred to the other tasks."""
    training = TrainSettings(
        image_size=16,
        steps=steps,
        learning_rate=_LEARNING_RATE,
        batch_size=32,
        augmentation="none",
        seed=seed,
    )
    with TemporaryDirectory(prefix="jaxtask-demo-") as folder:
        return measure_transfer(dataset, TransferSettings(training, SOURCES), folder)
