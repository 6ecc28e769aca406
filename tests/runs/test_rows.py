"""A run keeps its rows, so that a reader can be corrected without losing it."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from jaxtask import InputError
from jaxtask.data import load
from jaxtask.runs import DataSource, TrainSettings, open_run, train
from jaxtask.studies.evaluation import evaluate
from tests.few_shot import write_birds
from tests.studies.test_agreement import messages

FROZEN = TrainSettings(backbone="tfidf", freeze=True, split="train")


@pytest.fixture
def table(tmp_path):
    pd.DataFrame(messages()).to_csv(path := tmp_path / "messages.csv", index=False)
    return path


def read_otherwise(monkeypatch):
    monkeypatch.setattr(DataSource, "load", lambda source: load(source.path).subset(np.arange(9, 50)))


def test_a_changed_reader_changes_no_run(table, tmp_path, monkeypatch):
    expected = evaluate(train(table, FROZEN, tmp_path / "run")).summary
    read_otherwise(monkeypatch)
    pd.testing.assert_frame_equal(evaluate(open_run(tmp_path / "run")).summary, expected)
    pd.testing.assert_frame_equal(evaluate(train(table, FROZEN, tmp_path / "run")).summary, expected)


def test_changed_labels_are_still_refused(table, tmp_path):
    train(table, FROZEN, tmp_path / "run")
    table.write_text(table.read_text().replace(",+ve", ",-ve", 1))
    with pytest.raises(InputError, match=r"labels.* are not those"):
        evaluate(open_run(tmp_path / "run"))
    with pytest.raises(InputError, match="the labels differ"):
        train(table, FROZEN, tmp_path / "run")


def test_texts_that_were_in_memory_are_not_needed_again(tmp_path):
    expected = evaluate(train(messages(), FROZEN, tmp_path)).summary
    pd.testing.assert_frame_equal(evaluate(open_run(tmp_path)).summary, expected)


def test_a_run_on_a_named_split_is_repeated_and_evaluated(tmp_path):
    pd.DataFrame(messages()).assign(split=["train", "val"] * 30).to_csv(
        path := tmp_path / "m.csv", index=False
    )
    first, again = (train(path, replace(FROZEN, split="val"), tmp_path / "run") for _ in range(2))
    assert first.dataset.splits["train"].tolist() == [*range(1, 60, 2)]
    pd.testing.assert_frame_equal(evaluate(first).summary, evaluate(again).summary)


def test_images_attributes_and_class_splits_are_kept_and_move_with_the_data(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    birds = write_birds(tmp_path / "here")
    settings = TrainSettings(method="protonet", backbone="conv4", freeze=True, image_size=16)
    expected = train(birds, settings, tmp_path / "here" / "run").dataset
    first = expected.images.read(0)
    shutil.move(tmp_path / "here", tmp_path / "there")
    read_otherwise(monkeypatch)
    found = open_run(tmp_path / "there" / "run").dataset
    assert found.images.read(0) == first and found.label_names == expected.label_names
    for name in ("labels", "splits", "class_splits", "attributes", "parts", "groups"):
        np.testing.assert_equal(getattr(found, name), getattr(expected, name))


def test_damaged_rows_name_the_remedy_which_works(table, tmp_path):
    expected = evaluate(train(table, FROZEN, tmp_path / "run")).summary
    (rows := tmp_path / "run" / "rows.npz").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"rows\.npz is damaged. Delete it"):
        evaluate(open_run(tmp_path / "run"))
    rows.unlink()
    pd.testing.assert_frame_equal(evaluate(open_run(tmp_path / "run")).summary, expected)
