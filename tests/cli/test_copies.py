import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxtask.data import load
from jaxtask.runs import TrainSettings, open_run, train
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.transfer import TransferSettings, measure_transfer
from tests.messages import messages
from tests.pretrained import write_scenes

JSON = ("--format", "json")
TINY = TrainSettings(image_size=16, steps=2, batch_size=8, augmentation="none")


def pixels(images):
    return images.reshape(len(images), -1)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def thrice():
    """Random labels, so the truth is one half."""
    frame = messages(20).assign(topic=np.random.default_rng(0).choice(["a", "b"], 60))
    table = pd.concat(
        [frame, frame.assign(text=frame.text.str.upper()), frame.assign(text=frame.text + "?!")]
    )
    table.to_csv("thrice.csv", index=False)
    return table


def test_copies_of_photographs_are_held_out_together_and_shown(cli):
    write_scenes(Path("photos"))
    shutil.move("photos/c/35-2.jpg", "photos/a/<b>.jpg")
    command = ["estimate", "photos", "--model", "untrained:conv4", "--image-size", "16", *JSON]
    apart, kept = cli(*command, "--out", "out"), cli(*command, "--keep-copies")
    assert apart.rows[0]["copies"] == kept.rows[0]["copies"] == 108
    assert apart.rows[0]["accuracy"] < 0.55 and kept.rows[0]["accuracy"] > 0.85
    assert (
        "warning: Of 144 rows, 108 are duplicates" in apart.err
        and f"been {kept.rows[0]['accuracy']:.1%}" in apart.err
    )
    table, page = pd.read_csv("out/estimate-copies.csv"), Path("out/estimate.html").read_text()
    assert table.differ.tolist() == [True] * 4 + [False] * 140 and table.label[:4].tolist() == [*"accc"]
    assert page.count("image/jpeg") == 48 and "&lt;b&gt;.jpg" in page and "<b>.jpg" not in page


def test_three_photographs_of_each_class_suffice_also_beside_a_file_of_features():
    data = load(write_scenes(Path("photos"), photos=9))
    noise = np.random.default_rng(0).normal(size=(36, 20))
    for model in (pixels, noise):
        assert estimate(data, EstimateSettings(model, image_size=8, curve=False)).tasks.copies[0] == 27


@pytest.mark.parametrize("options", [(), ("--keep-copies",)])
def test_every_command_that_cross_validates_agrees(cli, thrice, options):
    command = ["estimate", "thrice.csv", "--model", "tfidf", *options]
    (found,) = cli(*command, *JSON).rows
    assert found["copies"] == 120 and (found["accuracy"] > 0.9 if options else found["accuracy"] < 0.7)
    assert cli(*shlex.split(cli(*command).out.strip().splitlines()[-1])[1:]).status == 0
    (tested,), (ranked,) = cli("evaluate", "run", *JSON).rows, cli("rank", *command[1:], *JSON).rows
    assert tested["accuracy"] == pytest.approx(found["accuracy"]) == ranked["accuracy"]
    assert tested["low"] < found["low"]  # Its 95% interval also counts each set of copies once.
    assert (
        f"expects {found['accuracy']:.1%}"
        in cli("predict", "tfidf", "thrice.csv", "--support", "thrice.csv", *options).err
    )


def test_splits_that_share_copies_are_named_and_left_as_they_are(cli, thrice):
    thrice[:70].assign(split=["train"] * 50 + ["test"] * 20).to_csv("split.csv", index=False)
    for options in ((), ("--split", "train")):
        assert "10 of 20 'test' rows repeat" in cli("estimate", "split.csv", "--model", "tfidf", *options).err
    assert cli("train", "split.csv", "--model", "tfidf", "--freeze", "--out", "run").status == 0
    outcome, called = cli("evaluate", "run", *JSON), open_run("run").predict(thrice[50:60])
    assert outcome.rows[0]["rows"] == 20 and "10 of 20 'test' rows repeat" in outcome.err
    assert f"has {np.mean(called.label == called.topic):.1%}" in outcome.err


def test_a_drawn_split_divides_no_copies_and_a_run_remembers_them(monkeypatch):
    data = load(write_scenes(Path("photos")))

    def shared(splits):
        photos = [{data.images.name(row)[-8:-6] for row in rows} for rows in splits.values()]
        return sum(map(len, photos)) - 36

    run = train("photos", replace(TINY, draw_val=True), "run")
    assert len(run.dataset.splits) == 3 and shared(run.dataset.splits) == 0
    assert shared(train("photos", replace(TINY, keep_copies=True), "kept").dataset.splits) > 10
    tested = estimate(data, EstimateSettings(pixels, split="test", image_size=8, curve=False))
    assert tested.copies.row.sort_values().tolist() == run.dataset.splits["test"].tolist()
    monkeypatch.setattr("jaxtask.classify.duplicates.find_copies", pytest.fail)
    assert shared(open_run("run").dataset.splits) == 0
    assert train("photos", replace(TINY, draw_val=True, steps=3), "run").step == 3


@pytest.mark.parametrize("released", [False, True])
def test_a_transfer_and_its_networks_draw_one_split(released):
    """A released folder is one that kept its copies, and has no such setting."""
    data = load(write_scenes(Path("photos")))
    data = replace(
        data,
        tasks=("class", "b"),
        labels=np.c_[data.classes, data.classes == 1],
        label_names=(data.class_names, ("no", "yes")),
    )
    measure_transfer(data, TransferSettings(replace(TINY, keep_copies=released), ["b"], ["class"]), "out")
    for file in [*Path("out/results").iterdir(), Path("out/untrained/results.json")] if released else ():
        record = json.loads(file.read_text())
        del record["fixed"]["training"]["keep_copies"]
        file.write_text(json.dumps(record))
    assert len(measure_transfer(data, TransferSettings(TINY), "out").sources) == 2
    first, second = (
        open_run(folder, data).dataset.splits["test"] for folder in Path("out/networks").iterdir()
    )
    assert first.tolist() == second.tolist() and (len(set(first // 4)) * 4 == len(first)) != released


def test_features_that_only_repeat_are_tested_as_they_are_with_a_warning():
    labels = np.arange(60) % 3
    result = estimate(load({"class": labels}), EstimateSettings(np.eye(3)[labels]))
    assert result.tasks.accuracy[0] == 1 and result.tasks.copies[0] == 57
    assert any(note.kind == "warning" and "--keep-copies" in note for note in result.notes)
