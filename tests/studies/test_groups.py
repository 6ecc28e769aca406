"""No image or subject is on both sides of a split, a fold or an episode."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxtask
from jaxtask.data import Dataset, EpisodeSampler, Reading, ensure_row_splits, load
from jaxtask.data.groups import effective_rows
from jaxtask.runs import DataSource, TrainSettings, open_run, train
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.evaluation import evaluate
from jaxtask.studies.labels import by_group, measure_transferability
from jaxtask.studies.ranking import RankingSettings, rank_models

SUBJECTS = np.arange(100).repeat(20)


def of_subjects(rng, tasks):
    return {"patient": SUBJECTS} | {f"t{i}": rng.integers(0, 2, 100)[SUBJECTS] for i in range(tasks)}


def test_a_repeating_id_is_noted_and_with_it_unrelated_tasks_are_not_supported():
    rng = np.random.default_rng(0)
    table = of_subjects(rng, 12)
    naive = measure_transferability(load(table, reading=Reading(columns=list(table)[1:])))
    assert naive.pairs.supported.sum() > 30 and any("--group" in note for note in load(table).notes)
    table["echo"] = table["t0"] ^ (rng.random(100) < 0.2)[SUBJECTS]
    data = load(table, reading=Reading(group="patient"))
    pairs = measure_transferability(data).pairs
    assert sorted(pairs.source[pairs.supported]) == ["echo", "t0"]
    grouped, alone = (
        measure_transferability(each, targets=["t0"]).comparisons.iloc[0]
        for each in (data, replace(data, groups=None))
    )
    assert 3 < (grouped.high - grouped.low) / (alone.high - alone.low) < 7  # The root of 20 rows is 4.5.


def test_groups_cost_no_power_where_rows_are_independent():
    rng = np.random.default_rng(0)
    z = rng.integers(0, 3, 2000)
    assert by_group(z, rng.integers(0, 4, 2000), SUBJECTS).design_effect < 1.25
    assert by_group(
        *(rng.integers(0, 3, 100)[SUBJECTS] for _ in "zy"), SUBJECTS
    ).design_effect == pytest.approx(20, 0.15)
    y = np.where(rng.random(2000) < 0.3, z, 0)
    expected = jaxtask.conditional_entropy(source=z, target=y, estimator="heldout")
    assert by_group(z, y, np.arange(2000)).losses.mean() == pytest.approx(float(expected), abs=1e-4)


def test_the_held_out_loss_leaves_out_whole_groups():
    rng = np.random.default_rng(1)
    z, groups = rng.integers(0, 4, 90), rng.integers(0, 12, 90)
    y = (z + (rng.random(90) < 0.3)) % 3

    def loss(strength):
        total = 0
        for row in range(90):
            rest = groups != groups[row]
            share = (np.sum(y[rest] == y[row]) + 0.5) / (rest.sum() + 1.5)
            alike = rest & (z == z[row])
            total -= np.log((np.sum(y[alike] == y[row]) + strength * share) / (alike.sum() + strength))
        return total

    assert by_group(z, y, groups).losses.sum() == pytest.approx(
        min(map(loss, np.geomspace(0.01, 100, 60))), 1e-3
    )


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    """Features that tell only the subject, and weak ones that tell the label."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("subjects")
    own = np.arange(60).repeat(8)
    pd.DataFrame({"patient": own, "label": own % 2}).to_csv(folder / "labels.csv", index=False)
    np.save(folder / "who.npy", rng.normal(size=(60, 64))[own] + 0.05 * rng.normal(size=(480, 64)))
    np.save(folder / "what.npy", rng.normal(size=(480, 64)) + 0.5 * (own[:, None] % 2 - 0.5))
    return folder, DataSource(str(folder / "labels.csv"), reading=Reading(group="patient"))


def test_features_of_the_subject_alone_score_chance(subjects):
    folder, source = subjects
    data, models = source.load(), {name: folder / f"{name}.npy" for name in ("who", "what")}
    ranked = rank_models(data, models, RankingSettings(subsamples=2)).models.set_index("model")
    assert ranked.index[0] == "what" and max(ranked.knn["who"], ranked.accuracy["who"]) < 0.65
    assert jaxtask.knn_accuracy(np.load(models["who"]), data.classes) == 1
    for shot in None, 10:
        result = estimate(data, EstimateSettings(models["who"], shot=shot))
        (found,) = result.tasks.itertuples()
        assert found.low < 0.5 < found.high and result.curve.accuracy.max() < 0.65
        assert shot or found.high - found.low > 0.18  # That of 60 subjects, and not of 480 rows.


def test_a_run_keeps_its_groups_apart_and_its_options(subjects, tmp_path):
    folder, source = subjects
    settings = TrainSettings(backbone=folder / "who.npy", freeze=True, split="train")
    train(source, settings, tmp_path)
    run = open_run(tmp_path)
    trained, tested = (set(run.dataset.groups[run.dataset.splits[name]]) for name in ("train", "test"))
    assert run.data.reading.group == "patient" and len(tested) == 12 and not trained & tested
    (found,) = evaluate(run).summary.itertuples()
    rows = run.dataset.splits["train"]
    apart, mixed = (
        jaxtask.fit_head(np.load(folder / "who.npy")[rows], run.dataset.classes[rows], groups=groups).accuracy
        for groups in (run.dataset.groups[rows], None)
    )
    assert found.high - found.low > 0.4 and run.log.accuracy[0] == apart < mixed - 0.2
    with pytest.raises(jaxtask.InputError, match="the splits differ"):
        train(source.path, settings, tmp_path)


@pytest.fixture
def rated(tmp_path):
    """Three raters of each of 24 images, under two spellings of its path."""
    rng = np.random.default_rng(0)
    for image in range(24):
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(tmp_path / f"{image}.png")
    rows = [
        (f"{'./' * (rater == 1)}{image}.png", "abc"[image % 3]) for image in range(24) for rater in range(3)
    ]
    pd.DataFrame(rows, columns=["file", "class"]).to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path / "labels.csv"


def test_an_image_in_several_rows_is_one_example(rated):
    data = ensure_row_splits(load(rated))
    images = [set(rows // 3) for rows in data.splits.values()]
    assert sum(map(len, images)) == 24 and all(images)
    episodes = EpisodeSampler(data, split=None, way=3, shot=2, query=6).sample(0, 20)
    assert all(len(set(rows.ravel() // 3)) == 24 for rows in np.concatenate(episodes[1:], axis=2))
    with pytest.raises(jaxtask.InputError, match="has 8 images"):
        EpisodeSampler(data, split=None, way=3, shot=2, query=7)


def test_given_test_rows_that_were_trained_on_are_left_out():
    table = {
        "file": ["a.png", "b.png", "a.png", "c.png"],
        "x": [0, 1, 0, 1],
        "split": ["train"] * 2 + ["test"] * 2,
    }
    data = ensure_row_splits(load(table), val=False)
    assert data.splits["test"].tolist() == [3] and data.notes[-1].kind == "warning"


@pytest.mark.parametrize("crossed", [False, True])
def test_no_subject_is_in_both_support_and_queries(crossed):
    classes, rows = np.arange(4).repeat(24), np.arange(96)
    groups = rows % 24 // 4 if crossed else rows // 4
    data = Dataset("d", ("class",), classes[:, None], (tuple("abcd"),), "class", groups=groups)
    episodes = EpisodeSampler(data, split=None, way=3, shot=5, query=15).sample(0, 30)
    for own, support, query in zip(*episodes, strict=True):
        assert not set(groups[support].ravel()) & set(groups[query].ravel())
        assert (classes[np.hstack([support, query])] == own[:, None]).all() and len(np.unique(query)) == 45


def test_an_interval_over_groups_holds():
    rng, groups, held = np.random.default_rng(0), np.arange(40).repeat(10), []
    for _ in range(400):
        right = rng.random(400) < rng.beta(1.4, 0.6, 40)[groups]
        held.append(abs(right.mean() - 0.7) < 1.96 * (0.21 / effective_rows(right, groups)) ** 0.5)
    assert 0.92 < np.mean(held) < 0.98
