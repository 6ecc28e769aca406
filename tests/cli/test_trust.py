"""Unknown classes, accepted rows, shifts and scores of new data."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from jaxtask.data import load
from jaxtask.runs import TrainSettings, open_run, train
from jaxtask.studies.prediction import predict
from tests.messages import messages
from tests.pretrained import write_photos

JSON = ("--format", "json")
CENTRES = np.random.default_rng(0).normal(size=(5, 24))


def draw(rows, seed, noise=2.2, classes=4):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    return CENTRES[labels] + rng.normal(0, noise, (rows, 24)), labels


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def pilot(tmp_path_factory):
    folder, (features, labels) = tmp_path_factory.mktemp("pilot"), draw(1500, 1)
    np.save(folder / "old.npy", features)
    pd.DataFrame({"class": labels}).to_csv(folder / "old.csv", index=False)
    train(folder / "old.csv", TrainSettings(backbone=folder / "old.npy", freeze=True), folder / "run")
    return folder


def test_accepted_rows_reach_the_accuracy_in_the_share_that_the_estimate_gave(cli, pilot):
    features, labels = draw(4000, 2)
    np.save("new.npy", features)
    outcome = cli("predict", pilot / "run", "new.npy", "--accuracy", "0.95", *JSON)
    rows = pd.DataFrame(outcome.rows).assign(right=lambda rows: rows.label.astype(int) == labels)
    assert list(rows)[:7] == ["file", "label", "confidence", "error", "novelty", "unknown", "accepted"]
    assert rows.right.mean() < 0.9 and 0.95 <= rows.right[rows.accepted].mean() < 0.985
    assert abs(rows.unknown.mean() - 0.05) < 0.02 and not (rows.unknown & rows.accepted).any()
    assert f"Marked {rows.unknown.sum()} of 4,000" in outcome.err and "about 200 (5.0%)" in outcome.err
    held_out = open_run(pilot / "run").heads["class"].held_out
    expected = rows.confidence.mean() - held_out.confidence.mean() + held_out.accuracy
    assert "warning" not in outcome.err and f"accuracy of {expected:.1%}" in outcome.err
    assert abs(rows.confidence.mean() - rows.right.mean()) < 0.03
    (said,) = cli(
        "estimate",
        pilot / "old.csv",
        "--model",
        pilot / "old.npy",
        "--accuracy",
        "0.95",
        "--out",
        "out",
        *JSON,
    ).rows
    assert abs(said["accepted_share"] - rows.accepted.mean()) < 0.06
    curve = pd.read_csv("out/estimate-automation.csv")
    (chosen,) = curve[np.isclose(curve.share, said["accepted_share"])].itertuples()
    assert chosen.low >= 0.95 and curve.share.max() == 1
    fitted = cli(
        "predict", pilot / "old.npy", "new.npy", "--support", pilot / "old.csv", "--accuracy", "0.95", *JSON
    )
    pd.testing.assert_frame_equal(pd.DataFrame(fitted.rows), pd.DataFrame(outcome.rows))
    more = pd.DataFrame(cli("predict", pilot / "run", "new.npy", "--false-alarms", "0.2", *JSON).rows)
    assert abs(more.unknown.mean() - 0.2) < 0.03


def test_a_shift_withdraws_the_promise(cli, pilot):
    np.save("noisy.npy", draw(300, 2, noise=2.8)[0])
    outcome = cli("predict", pilot / "run", "noisy.npy", "--accuracy", "0.95", *JSON)
    assert not any(row["accepted"] for row in outcome.rows)
    assert "warning: This batch is unlike" in outcome.err and "withdrawn" in outcome.err


def test_a_class_that_was_never_seen_is_unknown_even_if_the_pilot_is_all_copies():
    (known, labels), (new, truth) = draw(200, 1, 0.7), draw(1000, 2, 0.7, classes=5)
    rows = predict(known.repeat(3, 0), new, support=load({"class": labels.repeat(3)})).rows
    assert roc_auc_score(truth == 4, rows.novelty) > 0.99
    assert rows.unknown[truth == 4].mean() > 0.95 and 0.02 < rows.unknown[truth < 4].mean() < 0.08


def test_several_tasks_are_accepted_together():
    (known, labels), (new, truth) = draw(1500, 1, 1.9), draw(3000, 2, 1.9)
    support = load({"odd": labels % 2, "unknown": labels // 2})
    rows = predict(known, new, support=support, accuracy=0.95).rows
    right = ((rows.odd == "yes") == truth % 2) & ((rows.unknown_label == "yes") == truth // 2)
    assert 0.2 < rows.accepted.mean() < 0.8 and right[rows.accepted].mean() >= 0.95


def test_a_small_pilot_promises_nothing_and_names_enough_rows(cli):
    messages(5).to_csv("few.csv", index=False)
    outcome = cli("estimate", "few.csv", "--model", "tfidf", "--accuracy", "0.95", *JSON)
    (row,) = outcome.rows
    assert (
        row["accepted_share"] == 0
        and 45 <= row["rows_needed"] < 50
        and f"about {row['rows_needed']:.0f} rows" in outcome.err
    )
    outcome = cli("predict", "tfidf", "few.csv", "--support", "few.csv", "--accuracy", "0.95", *JSON)
    assert not any(row["accepted"] or row["unknown"] for row in outcome.rows)
    assert "would be enough" in outcome.err and "takes 19 held-out rows, and there are 15" in outcome.err
    assert "such as 0.95" in cli("estimate", "few.csv", "--accuracy", "95").err


def test_labels_in_a_table_are_scored_as_they_were_meant(cli):
    messages(40).to_csv("known.csv", index=False)
    new = messages(4, seed=1).assign(
        topic=[" Card", "CARD", "N/A", None, *["loan"] * 3, "card", *["trip"] * 3, "pets"]
    )
    new.to_csv("new.csv", index=False)
    assert cli("train", "known.csv", "--model", "tfidf", "--freeze", "--out", "run").status == 0
    said = cli("predict", "run", "new.csv").err
    assert "'topic', the accuracy is 80.0% on 10 rows" in said and "no class 'pets'" in said
    advice = cli("evaluate", "run", "--test-data", "new.csv").err
    assert "jaxtask predict" in advice
    for given in (
        new,
        new.rename(columns={"topic": "label"}),
        new.rename(columns={"topic": "truth"}),
        load(new, class_column="topic"),
    ):
        summary = predict("run", given).summary
        assert (summary.labelled[0], summary.accuracy[0]) == (10, 0.8)
    by_class = predict("run", new).classes.set_index("label")  # The row of 'pets' is a wrong 'trip'.
    assert (by_class.precision["trip"], by_class.recall["trip"]) == (0.75, 1)
    assert predict("run", new.assign(topic=7)).summary.labelled[0] == 0

    assert "learned from 120 of the scored rows" in cli("predict", "run", "known.csv").err
    predict("run", new[["text"]]).rows.to_csv("own.csv", index=False)
    assert "a prediction itself" in cli("predict", "run", "own.csv").err

    wrong = messages(20, seed=2).assign(topic=lambda rows: np.roll(rows.topic, 8))
    result = predict("run", wrong, accuracy=0.9)
    assert not result.rows.accepted.any() and any("labels refute" in note for note in result.notes)
    assert predict("run", wrong[["text"]], accuracy=0.9).rows.accepted.mean() > 0.8


def test_folders_are_scored_and_a_trained_network_says_what_it_lacks(cli):
    write_photos(Path("photos"))
    write_photos(Path("new"), (2, 2, 2), seed=1)
    Path("new/red/01.png").write_bytes(b"")
    run = train("photos", TrainSettings(image_size=16, steps=2, batch_size=8, augmentation="none"), "run")
    outcome = cli("predict", "run", "new", *JSON)
    right = np.mean([row["label"] in row["file"] for row in outcome.rows[:5]])
    assert (
        f"their folders, the accuracy is {right:.1%} on 5" in outcome.err
        and run.predict("new").unknown.isna().all()
    )
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(run)).predict("new"), run.predict("new"))
    assert "--support" in cli("predict", "run", "new", "--accuracy", "0.9").err
    rows = cli("predict", "run", "new", "--accuracy", "0.9", "--support", "photos", *JSON).rows
    assert rows[0]["novelty"] > 0 and [rows[5][name] for name in ("novelty", "unknown", "accepted")] == [
        None,
        None,
        False,
    ]
