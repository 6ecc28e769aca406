"""The demo's two predictions, on handwritten digits, and their checks."""

from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from jaxtask.data import Dataset
from jaxtask.data.dataset import require_images
from jaxtask.metrics import fit_head
from jaxtask.runs import TrainSettings
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.transfer import Transfer, TransferSettings, measure_transfer

_PILOTS, _PILOT_ROWS, _SEEDS = 20, 200, 2
SOURCES: tuple[str, ...] = ("even", "prime", "five or more", "has a loop", "only straight lines", "is zero")
SOURCES += ("square", "loops", "size", "remainder by three")


def check_estimates(dataset: Dataset, seed: int) -> pd.DataFrame:
    """For each ``pilot`` and yes/no task: the estimate from pixels, and what is ``measured`` on the rest."""
    images, rng, found = require_images(dataset), np.random.default_rng(seed), []
    pixels = np.array([np.asarray(images.read(row))[..., 0].ravel() for row in dataset.rows()], np.float32)
    columns = [column for column, names in enumerate(dataset.label_names) if len(names) == 2]
    tasks, labels = [dataset.tasks[column] for column in columns], dataset.labels[:, columns]
    for pilot in range(_PILOTS):
        rows = np.sort(rng.choice(dataset.rows("train"), _PILOT_ROWS, replace=False))
        estimated = estimate(dataset.subset(rows), EstimateSettings(pixels[rows], tasks, curve=False)).tasks
        called = np.stack([head.predict(pixels) for head in fit_head(pixels[rows], labels[rows])], 1)
        measured = pd.Series(np.delete(called == labels, rows, 0).mean(0), tasks)
        found.append(estimated.assign(pilot=pilot + 1, measured=estimated.task.map(measured)))
    return pd.concat(found, ignore_index=True)


def check_sources(dataset: Dataset, steps: int, seed: int) -> Transfer:
    """Small networks for each source, transferred to the other tasks."""
    training = TrainSettings(image_size=16, steps=steps, batch_size=16, augmentation="none", seed=seed)
    with TemporaryDirectory(prefix="jaxtask-demo-") as folder:
        return measure_transfer(dataset, TransferSettings(training, SOURCES, seeds=_SEEDS), folder)
