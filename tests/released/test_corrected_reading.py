"""Work that version 0.1 stored goes on with the rows and labels that it had."""

import json

import numpy as np
import pandas as pd
import pytest
from jaxtask.data.earlier import as_version_0_1
from PIL import Image

from jaxtask.data import load
from jaxtask.runs import TrainSettings, open_run, train
from jaxtask.studies.evaluation import evaluate
from jaxtask.studies.transfer import TransferSettings, measure_transfer

SETTINGS = TrainSettings(image_size=16, steps=2, batch_size=4, augmentation="none")


@pytest.fixture
def table(tmp_path):
    """0.1 merged "0" with "-", and divided the two rows of an image."""
    rng = np.random.default_rng(0)
    for image in range(15):
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(tmp_path / f"{image}.png")
    rows = [(f"{image}.png", "+0-"[image % 3], image % 2) for image in range(15)] * 2
    pd.DataFrame(rows, columns=["file", "class", "odd"]).to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path / "labels.csv"


def correction(notes):
    (note,) = (note for note in notes if "has been corrected" in note)
    return note.kind, "had the labels 'no', 'yes' and now has '0', '+', '-'" in note, "one image" in note


def test_a_run_opens_predicts_evaluates_and_resumes(table, tmp_path):
    with as_version_0_1():
        before = evaluate(train(table, SETTINGS, folder := tmp_path / "run"))
    record = json.loads((folder / "run.json").read_text())
    del record["about"]["reading"]
    (folder / "run.json").write_text(json.dumps(record))

    for data in None, load(table):
        result = evaluate(open_run(folder, data))
        pd.testing.assert_frame_equal(result.summary, before.summary)
        assert correction(result.notes) == ("warning", True, True)
    assert open_run(folder).predict(tmp_path / "0.png").label[0] in ("no", "yes")
    resumed = train(table, TrainSettings(**vars(SETTINGS) | {"steps": 3}), folder)
    assert resumed.step == 3 and resumed.class_names == ("no", "yes") and correction(resumed.notes)[1]
    assert evaluate(open_run(folder)).summary.rows[0] == before.summary.rows[0]


def test_a_transfer_keeps_its_results_and_adds_a_source_on_the_same_rows(table, tmp_path):
    with as_version_0_1():
        old, out = load(table), tmp_path / "transfer"
    before = measure_transfer(old, TransferSettings(SETTINGS, ["odd"]), out).pairs
    result = measure_transfer(table, TransferSettings(SETTINGS, ["odd", "class"]), out)
    pd.testing.assert_frame_equal(result.pairs[:1], before)
    assert correction(result.notes)[1] and result.sources.classes.tolist() == [2, 2]
