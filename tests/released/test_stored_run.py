"""A run folder of format version 1 must always open. Never write the fixture again: add another.

``train`` wrote it from ``DATA`` and ``SETTINGS``. To keep it small, the three large kernels were then rounded
to sixteenths and their Adam moments set to zero. ``LOGITS`` are those of the stored weights.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from jaxtask.data import Dataset, ImageArrays
from jaxtask.runs import TrainSettings, open_run, train

FOLDER = Path(__file__).parents[1] / "fixtures" / "run-v1"
ROW, Y, X, CHANNEL = np.indices((24, 16, 16, 3))
DATA = Dataset(
    name="stripes",
    tasks=("class",),
    labels=np.arange(24)[:, None] % 2,
    label_names=(("across", "down"),),
    class_task="class",
    splits={"train": np.arange(16), "val": np.arange(16, 20), "test": np.arange(20, 24)},
    images=ImageArrays((np.where(ROW % 2, X, Y) % 4 * 50 + (ROW * 7 + CHANNEL * 13) % 60).astype(np.uint8)),
)
SETTINGS = TrainSettings(image_size=16, steps=50, batch_size=2, augmentation="none", validate_every=50)
LOGITS = [[3.1421, -2.9758], [-2.4792, 2.305], [2.591, -2.9014], [-1.9217, 2.2815]]


def test_it_opens_and_gives_the_same_logits():
    run = open_run(FOLDER, DATA)
    assert (run.step, run.best_step, run.class_names) == (50, 50, ("across", "down"))
    assert run.settings == replace(
        SETTINGS,
        backbone="conv4",
        optimiser="adam",
        learning_rate=1e-3,
        task="class",
        parts=False,
        recompute_statistics=False,
    )
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(run.logits(DATA.rows("test")), LOGITS, atol=2e-3)


def test_a_copy_resumes(tmp_path):
    before = open_run(FOLDER, DATA)
    run = train(DATA, replace(SETTINGS, steps=52), shutil.copytree(FOLDER, tmp_path / "run"))
    assert run.log.step.tolist() == [50, 52] and run.log.loss[0] == before.log.loss[0]
    assert run.log.loss[1] < run.log.loss[0] and run.log.validation[1] == 1  # A fresh start is at chance.
    assert open_run(run.folder).step == 52
