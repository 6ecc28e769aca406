"""Calibration samples, rare classes and tags, as a user meets them."""

import pickle
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support

import jaxtask
from jaxtask import legacy
from jaxtask._core.errors import InputError
from tests.messages import messages
from tests.pretrained import write_photos

JSON = ("--format", "json")
CENTRES = np.random.default_rng(0).normal(size=(4, 16))
NAMES = np.array(["a", "b", "c", "other"])


def draw(seed, rows, shares, noise=1.0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), rows, p=shares)
    return CENTRES[labels] + rng.normal(0, noise, (rows, 16)), NAMES[labels]


def real(seed, rows):
    return draw(seed, rows, [0.2, 0.2, 0.2, 0.4], 1.9)


PILOT = draw(1, 300, [1 / 3] * 3)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return jaxtask.train(*PILOT, calibration=real(2, 600), out=tmp_path_factory.mktemp("real") / "run").folder


def test_the_accuracy_and_the_promise_are_those_of_the_real_inputs(folder):
    run, (features, labels) = jaxtask.open_run(folder), real(3, 3000)
    result = jaxtask.predict(run, features, accuracy=0.9, probabilities=True)
    rows, right = result.rows, result.rows.label == labels
    assert right.mean() < 0.88 and rows.accepted.mean() > 0.3 and right[rows.accepted].mean() > 0.9
    assert (rows.label[rows.accepted] == "other").any()
    said = jaxtask.estimate(*PILOT, calibration=real(2, 600)).tasks.accuracy[0]
    assert said == pytest.approx(run.heads["class"].accuracy) == jaxtask.evaluate(run).summary.accuracy[0]
    assert [said, result.summary.expected_accuracy[0]] == pytest.approx([right.mean()] * 2, abs=0.04)
    chances = rows[[f"p_{name}" for name in NAMES]].to_numpy()
    np.testing.assert_allclose([chances.sum(1), chances.max(1)], [np.ones(3000), rows.confidence])
    named = next(note for note in result.notes if "such as row" in note).split("row ")[1:]
    assert rows.accepted[[int(text.split()[0].strip(",")) for text in named]].tolist() == [True] * 5
    with pytest.raises(InputError):
        jaxtask.train(*PILOT, calibration=real(4, 300), out=folder)


def test_single_rows_are_accepted_only_with_a_sample():
    known, new = real(2, 400), real(3, 60)[0]
    plain = jaxtask.train(*known, out="plain")
    result = jaxtask.predict(plain, new[:49], accuracy=0.9)
    assert not result.rows.accepted.any() and any("--calibration" in note for note in result.notes)
    batch = jaxtask.predict(plain, new, accuracy=0.9).rows.accepted
    for number, given in enumerate([True, known]):
        run = jaxtask.train(*known, calibration=given, out=f"run{number}")
        assert len(run.dataset.labels) == 400
        assert [run.predict(row[None], accuracy=0.9).accepted[0] for row in new] == batch.tolist()
    assert batch.any()


def test_a_served_run_sees_a_late_shift_and_recovers(folder):
    def serve(run, rows):
        with ThreadPoolExecutor(4) as pool:
            results = pool.map(lambda row: jaxtask.predict(run, row[None], accuracy=0.9), rows)
        return np.array([(each.summary.shifted[0], each.rows.accepted[0]) for each in results]).T

    run = jaxtask.open_run(folder)
    shifted, accepted = serve(run, real(5, 150)[0])
    assert not shifted.any() and accepted.mean() > 0.3
    assert serve(run, 1.6 * real(6, 40)[0])[0][-10:].all()
    copy = pickle.loads(pickle.dumps(run))
    shifted, accepted = serve(copy, real(7, 4)[0])
    assert shifted.all() and not accepted.any()
    assert jaxtask.predict(copy, real(8, 300)[0], accuracy=0.9).rows.accepted.mean() > 0.3


def test_a_shift_gives_a_sheet_and_a_command_that_works(cli):
    messages(30).rename(columns={"text": "my words"}).to_csv("pilot.csv", index=False)
    inbox = messages(60, seed=1)
    inbox.loc[::2, "topic"] = "other"
    words = np.random.default_rng(0).choice(" ".join(inbox.text).split(), (90, 8))
    inbox.loc[::2, "text"] = ["will it rain " + " ".join(own) for own in words]
    inbox[["text"]].to_csv("inbox.csv", index=False)
    cli("train", "pilot.csv", "--text", "my words", "--model", "tfidf", "--freeze", "--out", "run")
    assert "--out DIR" in cli("predict", "run", "inbox.csv").err
    said = cli("predict", "run", "inbox.csv", "--out", "out").err
    sheet = pd.read_csv("out/sample.csv")
    assert sheet["my words"].tolist() == inbox.text[sheet.row].tolist() and sheet.topic.isna().all()
    command = shlex.split(said.partition("Then run: jaxtask ")[2].split("\n")[0])
    assert "no column of labels" in cli(*command).err
    sheet.assign(topic=inbox.topic[sheet.row].str.upper().to_numpy()).to_csv("out/sample.csv", index=False)
    assert "come from the 180 of the calibration sample" in cli(*command).err
    said = cli(
        "estimate", "pilot.csv", "--text", "my words", "--model", "tfidf", "--calibration", "out/sample.csv"
    )
    assert "--calibration out/sample.csv --out run-3" in said.out
    rows = jaxtask.predict("run-2", ["will it rain"]).rows
    assert rows.label[0] == "OTHER" and len(jaxtask.open_run("run-2").class_names) == 4
    inbox.text[:60].add(" zebra").str[::-1].to_csv("odd.csv", index=False)
    again = cli("predict", "run-2", "odd.csv", "--out", "later").err.partition("Then run: jaxtask ")[2]
    assert shlex.split(again.split("\n")[0])[:4] == command[:4] and command[1].endswith("pilot.csv")
    assert "Add --freeze" in cli("train", "pilot.csv", "--calibration", "pilot.csv", "--out", "net").err


def test_rows_that_a_sample_skips_are_warned_of():
    features, labels = real(2, 100)
    for blank, warned in [(labels == "other", True), (np.arange(100) > 80, False)]:
        notes = jaxtask.estimate(*PILOT, calibration=(features, np.where(blank, None, labels))).notes
        assert any("flatters" in note and note.kind == "warning" for note in notes) == warned


def test_a_sample_may_be_photographs_or_a_file_of_features(cli):
    write_photos(Path("photos"), (4, 4, 4))
    write_photos(Path("real"), (3, 3, 3), seed=1, noise=60)
    options = {"model": lambda pixels: pixels.mean((1, 2)), "image_size": 8, "freeze": True}
    run = jaxtask.train("photos", calibration="real", out="run", **options)
    assert run.classifier.trust.measured == 9 and len(jaxtask.open_run("run").dataset.images) == 21
    for name, (features, labels) in {"pilot": PILOT, "real": real(2, 600)}.items():
        np.save(f"{name}.npy", features)
        pd.DataFrame({"class" if name == "pilot" else "label": labels}).to_csv(f"{name}.csv", index=False)
    given = "predict", "pilot.npy", "real.npy", "--support", "pilot.csv", "--calibration", "real.csv"
    assert "--calibration-features" in cli(*given).err
    assert "other" in {row["label"] for row in cli(*given, "--calibration-features", "real.npy", *JSON).rows}


def test_changed_class_shares_raise_the_threshold():
    run, (features, labels) = (
        jaxtask.train(*draw(1, 2000, [0.9, 0.1], 3), out="run"),
        draw(2, 2000, [0.7, 0.3], 3),
    )
    result = jaxtask.predict(run, features, accuracy=0.93)
    rows, right = result.rows, result.rows.label == labels
    assert rows.accepted.mean() > 0.15 and right[rows.accepted].mean() > 0.93
    assert right[rows.confidence >= run.classifier.trust.answers.promise(0.93).confidence].mean() < 0.9
    assert any("class shares" in note for note in result.notes)


def test_a_rare_class_is_not_swallowed_and_can_be_recalled(cli):
    known, (features, labels) = draw(1, 2000, [0.98, 0.02], 3), draw(2, 10_000, [0.98, 0.02], 3)
    run, rare = jaxtask.train(*known, out="run"), labels == "b"
    result = jaxtask.predict(run, features, accuracy=0.95, recall="B=0.8")
    rows = result.rows
    assert (rows.label[rare] == "a").mean() > 0.5 and rows.accepted.mean() > 0.3
    assert (rows.accepted & (rows.label == "a"))[rare].mean() <= 0.25
    assert rows.flagged[rare].mean() >= 0.8 and rows.flagged.mean() < 0.75
    estimate = jaxtask.estimate(*known, recall={"b": 0.8})
    assert estimate.tasks.flagged[0] == pytest.approx(rows.flagged.mean(), abs=0.03)
    called = NAMES[run.heads["class"].held_out.predictions]
    expected = precision_recall_fscore_support(known[1], called, zero_division=np.nan)[:2]
    for each in (result, estimate):
        np.testing.assert_allclose(each.classes.sort_values("label")[["precision", "recall"]].T, expected)
        assert "precision" in str(each)[:400]
    assert run.predict(features[:9], recall={"b": 0.99}).flagged.all()
    for wrong, remedy in [("c=0.9", "no class 'c'"), ("b", "fraud=0.9"), ("b=90", "between 0 and 1")]:
        assert remedy in cli("predict", "run", "absent.npy", "--recall", wrong).err


def test_tags_are_scored_and_returned_and_unscored_rows_are_counted(cli):
    def tagged(rows):
        tags = rows.topic.map({"card": "bank card", "loan": "money|debt", "trip": "money"})
        return rows[["text"]].assign(tags=tags)

    jaxtask.train(tagged(messages(20)), tags="tags", model="tfidf", freeze=True, out="run")
    new = tagged(messages(4, seed=1))
    result = jaxtask.predict("run", new.assign(tags=["?", *new.tags[1:]]))
    assert result.rows.tags.tolist() == new.tags.replace("money|debt", "debt|money").tolist()
    assert result.summary.labelled.tolist() == [11] * 3 and (result.summary.accuracy == 1).all()
    assert any("left out 1 row with no label" in note for note in result.notes)
    only_cards = jaxtask.predict("run", new[new.tags == "bank card"]).summary
    assert only_cards.labelled.tolist() == [4] * 3 and (only_cards.accuracy == 1).all()


def test_an_earlier_run_of_two_classes_gets_its_held_out_labels_back():
    features, labels = draw(1, 200, [0.8, 0.2], 3)
    stored = jaxtask.train(features, labels, out="run").variables
    added = "labels", "predictions", "likelihood", "calibrated"
    earlier = stored | {"trust": {name: own for name, own in stored["trust"].items() if name not in added}}
    assert NAMES[legacy.upgrade_head(earlier, {})["trust"]["labels"][:, 0]].tolist() == labels.tolist()


def test_a_number_given_as_text_is_refused():
    with pytest.raises(InputError, match="at takes a number, not '600'"):
        jaxtask.estimate(*PILOT, at="600")
