"""Every study gives the same answer to the same question, whichever way its data comes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxtask
from jaxtask import InputError
from jaxtask.data import load
from jaxtask.data.loading import from_examples
from jaxtask.runs import TrainSettings, train
from jaxtask.studies.embedding import embed
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.evaluation import evaluate
from jaxtask.studies.prediction import predict
from jaxtask.studies.ranking import RankingSettings, rank_models
from tests.few_shot import write_probe
from tests.pretrained import write_photos

WORDS = {"+ve": "good great fine nice", "-ve": "bad poor awful sad", "none": "table chair door wall"}


def messages(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    labels = [*WORDS] * (rows // 3)
    texts = [
        " ".join([*rng.choice(WORDS[label].split(), 3), f"item {row}"]) for row, label in enumerate(labels)
    ]
    return {"text": texts, "class": labels}


def catalogue(rows, seed, tasks=8):
    """Each column is right 9 times in 10, so all eight together are seldom sure."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=(rows, tasks))
    return 2.5 * labels + rng.normal(size=labels.shape), pd.DataFrame(labels).add_prefix("t")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), noise=70)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    write_probe(folder := tmp_path_factory.mktemp("resnet"))
    return str(folder)


def test_a_frozen_run_has_the_estimate_s_default_encoder_and_accuracy(photos, resnet, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtask._core.defaults.ENCODER", resnet)
    found, run = estimate(photos), train(photos, TrainSettings(freeze=True), tmp_path)
    assert run.settings.backbone == found.model == resnet
    assert evaluate(run).summary.accuracy[0] == pytest.approx(found.tasks.accuracy[0])

    image = Image.open(file := photos / "red" / "03.png")
    expected = predict(run, file).rows.drop(columns="file")
    for given in (image, [image], np.asarray(image), [np.asarray(image)]):
        pd.testing.assert_frame_equal(predict(run, given).rows.drop(columns="file"), expected)


def test_a_frozen_run_is_not_taken_for_one_in_another_precision(photos, resnet, tmp_path):
    train(photos, settings := TrainSettings(backbone=resnet, freeze=True), tmp_path)
    with pytest.raises(InputError, match="bfloat16 was False and is now True"):
        train(photos, replace(settings, bfloat16=True), tmp_path)


def test_a_path_a_table_and_a_dict_give_one_answer(tmp_path):
    pd.DataFrame(table := messages()).to_csv(path := tmp_path / "messages.csv", index=False)
    settings = EstimateSettings(model="tfidf")
    expected = estimate(load(path), settings).tasks
    for place, data in enumerate((path, str(path), table, pd.DataFrame(table))):
        pd.testing.assert_frame_equal(estimate(data, settings).tasks, expected)
        run = train(data, TrainSettings(backbone="tfidf", freeze=True), tmp_path / str(place))
        assert evaluate(run).summary.accuracy[0] == pytest.approx(expected.accuracy[0])
        assert rank_models(data, ["tfidf"]).models.accuracy[0] == run.heads["class"].accuracy


def test_acceptance_is_given_for_each_task_and_for_all_together(tmp_path):
    (features, table), (new, truth) = catalogue(1500, 0), catalogue(3000, 1)
    found = estimate(table, EstimateSettings(model=features, accuracy=0.95, curve=False))
    run = train(table, TrainSettings(backbone=features, freeze=True), tmp_path)
    rows = predict(run, new, accuracy=0.95, false_alarms=0.001).rows
    for task, share in zip(found.tasks.task, found.tasks.accepted_share, strict=True):
        accepted = rows[f"{task}_accepted"]
        assert share > 0.5 and accepted.mean() == pytest.approx(share, abs=0.06)
        assert (rows[task].map({"no": 0, "yes": 1, "0": 0, "1": 1}) == truth[task])[accepted].mean() > 0.94
    assert rows.accepted.mean() == found.together.accepted_share[0] == 0


def test_results_and_settings_are_what_their_fields_say():
    features, table = catalogue(200, 0, tasks=1)
    found = estimate(table, EstimateSettings(model=features, curve=False))
    assert found._replace(name="other").automation is found.automation and len(found.automation)
    assert EstimateSettings(model="facebook/dinov2-small") != EstimateSettings()
    assert TrainSettings(image_size=32) != TrainSettings() != TrainSettings(learning_rate=0.001)


def test_a_ranking_on_a_sheet_resamples_the_rows_that_it_is_ordered_on():
    """One model is right on the random rows alone, and the other on the picked ones, which are most."""
    rng, labels, at_random = np.random.default_rng(0), np.arange(300) % 2, np.arange(300) < 100
    reasons = np.where(at_random, "random", "uncertain")
    sheet = {"row": range(300), "file": [*map(str, range(300))], "label": labels, "reason": reasons}
    models = {
        name: np.c_[np.where(good, labels, rng.integers(2, size=300)), rng.normal(0, 0.01, 300)]
        for name, good in {"of random rows": at_random, "of picks": ~at_random}.items()
    }
    ranked = rank_models(sheet, models, RankingSettings(keep_copies=True)).models
    assert ranked.model.tolist() == [*models] and ranked["first"].tolist() == [1, 0]


def test_no_file_of_the_user_s_is_overwritten(tmp_path):
    for name in ("f.npy", "backbone.msgpack"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match=r"f\.npy"):
        embed(messages(), "tfidf", tmp_path / "f.npy")
    with pytest.raises(FileExistsError, match=r"backbone\.msgpack"):
        train(messages(), TrainSettings(backbone="tfidf", freeze=True), tmp_path)
    assert (tmp_path / "f.npy").read_text() == (tmp_path / "backbone.msgpack").read_text() == "mine"
    for rows in (60, 30):  # Its own file it does replace.
        assert len(np.load(embed(messages(rows), "tfidf", tmp_path / "own.npy").path)) == rows


def test_a_network_is_not_scored_on_the_rows_that_it_has_memorised(tmp_path):
    rng = np.random.default_rng(0)
    data = from_examples(rng.integers(256, size=(150, 16, 16, 3), dtype=np.uint8), np.arange(150) % 3)
    run = train(data, TrainSettings(image_size=16, batch_size=16, steps=100, augmentation="none"), tmp_path)
    assert estimate(data, EstimateSettings(model=run, split="train", curve=False)).tasks.accuracy[0] > 0.8
    found = estimate(data, EstimateSettings(model=tmp_path, curve=False)).tasks.iloc[0]
    assert found.rows == rank_models(data, [run]).rows == 30 and found.low < 1 / 3 < found.high


def test_a_sheet_keeps_the_patients_of_its_pool_apart(tmp_path):
    """Each patient has words of their own and a label that means nothing."""
    rng, patients = np.random.default_rng(0), np.arange(400) // 10
    texts = [f"name{patient}x town{patient}y {rng.integers(10**6)}" for patient in patients]
    pool, labelled = pd.DataFrame({"text": texts, "patient_id": patients}), None
    truth = np.array(["ill", "well"])[rng.permutation(40) % 2][patients]
    for _ in range(2):
        picks = jaxtask.pick(pool, count=100, model="tfidf", labelled=labelled, random_share=1)
        sheet = picks.rows if labelled is None else picks.combined
        assert (sheet.patient_id.astype(int) == patients[sheet.row.astype(int)]).all()
        sheet.assign(label=truth[sheet.row.astype(int)]).to_csv(
            labelled := tmp_path / "sheet.csv", index=False
        )
    asked = partial(jaxtask.estimate, labelled, model="tfidf", task="label", keep_copies=True)
    assert asked().tasks.accuracy[0] < 0.7 < 0.9 < asked(group="").tasks.accuracy[0]
