"""A run is never measured on the rows that it has learned, however the data has changed since."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxtask
from jaxtask import InputError
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from tests.pretrained import write_photos

QUICK = {"image_size": 16, "steps": 1, "batch_size": 8}


def contents(dataset, split):
    return {Path(dataset.images.name(row)).read_bytes() for row in dataset.rows(split)}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    write_photos(folder := tmp_path_factory.mktemp("photos"))
    return folder


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    """It learns 24 of 30 photographs. Then 15 more join them in their folder."""
    run = jaxtask.train(photos, **QUICK, out=tmp_path_factory.mktemp("run"))
    write_photos(more := tmp_path_factory.mktemp("more"), (5, 5, 5), seed=1)
    for path in more.glob("*/*"):
        shutil.copy(path, photos / path.parent.name / f"0-{path.name}")
    return run


def test_estimate_and_rank_use_the_other_rows(run, photos):
    assert jaxtask.estimate(photos, model=run.folder).tasks.rows[0] == 6 + 15
    assert jaxtask.rank(photos, models=[run, "untrained:conv4"], image_size=16).rows == 6 + 15
    whole = jaxtask.estimate(photos, model=run.folder, split="all")
    assert whole.tasks.rows[0] == 45
    assert any(note.kind == "warning" and "trained on 24" in note for note in whole.notes)


def test_a_head_is_fitted_to_the_other_rows_and_passes_the_knowledge_on(run, photos, tmp_path):
    others = contents(jaxtask.load(photos), None) - contents(run.dataset, "train")
    for _ in range(2):
        head = jaxtask.train(photos, model=run.folder, freeze=True, out=tmp_path)
        assert contents(head.dataset, "train") == others
    assert jaxtask.evaluate(tmp_path).summary.rows[0] == 6 + 15
    assert jaxtask.estimate(photos, model=tmp_path).tasks.rows[0] == 6 + 15


def test_further_training_is_tested_on_none_of_them(run, photos, tmp_path):
    data = jaxtask.load(photos)
    plain = jaxtask.train(data, **QUICK, out=tmp_path / "plain")
    jaxtask.train(data, model=run.folder, **QUICK, out=tmp_path / "further")
    tested = contents(jaxtask.open_run(tmp_path / "further", data).dataset, "test")
    assert tested == contents(plain.dataset, "test") - contents(run.dataset, "train")
    assert tested != contents(plain.dataset, "test")


def test_a_promise_from_a_support_rests_on_the_other_rows(run, photos):
    promised = jaxtask.predict(run, photos, support=photos, accuracy=0.8, false_alarms=0.01)
    assert any("takes 99 held-out rows, and there are 21" in note for note in promised.notes)
    assert any("trained on 24" in note for note in jaxtask.predict(run, photos, support=photos).notes)


def test_data_that_was_all_learned_measures_nothing(run, tmp_path):
    learned = run.dataset.subset(run.dataset.rows("train"))
    with pytest.raises(InputError, match=r"trained on all the labelled rows.*--split all"):
        jaxtask.estimate(learned, model=run.folder)
    further = jaxtask.train(learned, model=run.folder, **QUICK, out=tmp_path)
    assert further.held_out is None
    assert any("trained on all the test rows" in note for note in jaxtask.evaluate(further).notes)


def test_a_transfer_is_tested_on_none_of_them_even_after_the_run_is_gone(run, photos, tmp_path):
    data = jaxtask.load(photos)
    data = replace(
        data,
        tasks=(*data.tasks, "odd"),
        labels=np.column_stack([data.labels, data.rows() % 2]),
        label_names=(*data.label_names, ("no", "yes")),
    )
    plain = contents(jaxtask.train(data, **QUICK, out=tmp_path / "plain").dataset, "test")
    others = plain - contents(run.dataset, "train")
    model = shutil.copytree(run.folder, tmp_path / "model")
    for _ in range(2):
        found = jaxtask.transfer(data, model=model, source="odd", **QUICK, out=tmp_path / "transfer")
        assert set(found.pairs.test_rows) == {len(others)} != {len(plain)}
        shutil.rmtree(model, ignore_errors=True)


@pytest.mark.parametrize("options", [{"freeze": True}, {"steps": 1, "validate": False}])
def test_a_few_shot_run_is_tested_on_no_row_that_its_model_has_learned(tmp_path, options):
    classes = np.arange(240) % 6
    pixels = np.random.default_rng(0).integers(256, size=(240, 16, 16, 3), dtype=np.uint8)
    for row, label in enumerate(classes):
        (folder := tmp_path / "data" / "abcdef"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[row]).save(folder / f"{row}.png")
    data = replace(
        jaxtask.load(tmp_path / "data"), class_splits={"base": np.arange(4), "novel": np.array([4, 5])}
    )
    task = {"way": 2, "shot": 1, "query": 2}
    pretrained = {
        "all": jaxtask.train(data, **QUICK, out=tmp_path / "all"),
        "base": jaxtask.train(
            data, method="baseline++", validate=False, **task, **QUICK, out=tmp_path / "base"
        ),
    }
    learned = np.intersect1d(pretrained["all"].dataset.rows("train"), data.class_rows("novel"))
    for name, model in pretrained.items():
        out = tmp_path / f"on-{name}"
        jaxtask.train(data, method="protonet", model=model.folder, **task, **options, out=out)
        tested = evaluate(run := jaxtask.open_run(out, data), EvaluationSettings(episodes=8))
        rows, notes = np.append(tested.episodes.support, tested.episodes.query), tested.notes
        assert np.isin(rows, learned).any() == (name == "base")
        warned = [
            note
            for note in notes
            if note.kind == "warning" and f"{len(learned)} examples of the test" in note
        ]
        assert len(warned) == (name == "all")
        if name == "all":
            with pytest.raises(InputError, match=r"Without the rows that .* was trained on"):
                evaluate(run, EvaluationSettings(shot=10))
