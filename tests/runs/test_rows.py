"""A run keeps its rows, so that a reader can be corrected without losing it."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxtask import InputError
from jaxtask.data import Reading, load
from jaxtask.runs import DataSource, TrainSettings, open_run, train
from jaxtask.runs.record import source_digest
from jaxtask.studies.evaluation import evaluate
from tests.few_shot import write_birds
from tests.pretrained import write_deep, write_photos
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


def test_a_run_on_all_rows_is_repeated_even_with_draw_val(table, tmp_path):
    for _ in range(2):
        run = train(table, replace(FROZEN, split="all", draw_val=True), tmp_path / "run")
    assert {name: len(rows) for name, rows in run.dataset.splits.items()} == {"train": 60}


def test_a_repeated_run_keeps_its_data_in_another_working_folder(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, again = (train(table.name, FROZEN, "run") for _ in range(2))
    monkeypatch.chdir(tmp_path / "run")
    pd.testing.assert_frame_equal(evaluate(again).summary, evaluate(first).summary)


def test_paths_may_begin_at_home_and_warnings_stay_warnings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(write_photos(tmp_path / "photos").parent)
    settings = TrainSettings(backbone="conv4", freeze=True, image_size=16)
    first = train("~/photos", settings, "~/run")
    assert first.folder == tmp_path / "run"
    read_otherwise(monkeypatch)
    monkeypatch.chdir(first.folder)
    for run in (open_run("~/run"), open_run("~/run", "~/photos"), train("~/photos", settings, "~/run")):
        assert run.dataset.images.relative_paths == first.dataset.images.relative_paths
        assert [note.kind for note in run.notes if "random weights" in note] == ["warning"]


def test_an_id_may_be_the_task_of_a_table_in_memory_but_not_of_a_resumed_run(tmp_path):
    frame = pd.DataFrame(messages()).assign(patient_id=np.arange(60) // 6)
    by_id = replace(FROZEN, task="patient_id")
    expected = evaluate(train(frame, by_id, tmp_path / "ids")).summary
    pd.testing.assert_frame_equal(evaluate(open_run(tmp_path / "ids", frame)).summary, expected)
    frame.to_csv(path := tmp_path / "visits.csv", index=False)
    train(path, FROZEN, tmp_path / "run")
    with pytest.raises(InputError, match="task was 'class' and is now 'patient_id'"):
        train(path, by_id, tmp_path / "run")


def test_a_large_or_forbidden_file_beside_the_data_is_not_read(tmp_path, monkeypatch):
    source, real = DataSource(str(tmp_path)), Path.open

    def forbidding(path, *arguments, **options):
        assert path.name != "archive.zip"
        if path.name == "private.txt":
            raise PermissionError
        return real(path, *arguments, **options)

    (tmp_path / "private.txt").touch()
    with (tmp_path / "archive.zip").open("wb") as archive:
        monkeypatch.setattr(Path, "open", forbidding)
        archive.truncate(2**25)
        before = source_digest(source)
        archive.truncate(2**26)
    assert before != source_digest(source) == source_digest(source)


def test_a_run_is_not_resumed_at_another_bit_depth(tmp_path):
    scans, settings = (
        str(write_deep(tmp_path / "scans", 12)),
        replace(FROZEN, backbone="conv4", image_size=16),
    )
    assert train(scans, settings, tmp_path / "run").bits == 12
    with pytest.raises(InputError, match="begun on images of 12 bits"):
        train(DataSource(scans, reading=Reading(bits=16)), settings, tmp_path / "run")
