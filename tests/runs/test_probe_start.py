"""Fine-tuning starts its last layer from the probe."""

from dataclasses import replace

import numpy as np

from jaxtask.data import load
from jaxtask.runs import TrainSettings, train
from tests.models.tiny_clip import write_clip
from tests.pretrained import write_photos


def test_training_rows_of_a_single_group_give_the_start_that_no_groups_give(tmp_path):
    for name in "photos", "clip":
        (tmp_path / name).mkdir()
    write_clip(tmp_path / "clip")
    data = load(write_photos(tmp_path / "photos", noise=70))
    held_out = np.arange(len(data.labels)) % 4 == 0
    data = replace(data, splits={"train": np.flatnonzero(~held_out), "val": np.flatnonzero(held_out)})
    settings = TrainSettings(backbone=tmp_path / "clip", image_size=16, steps=1, batch_size=4)
    grouped = train(replace(data, groups=held_out), settings, tmp_path / "grouped")
    plain = train(data, settings, tmp_path / "plain")
    np.testing.assert_allclose(grouped.logits(), plain.logits(), atol=1e-5)
