"""No image or subject is on both sides of a split, a fold or an episode."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxtask
from jaxtask._core.sampling import effective_rows
from jaxtask.data import (
    Dataset,
    EpisodeSampler,
    Reading,
    ensure_row_splits,
    load,
    load_episodes,
    save_episodes,
)
from jaxtask.runs import DataSource, TrainSettings, open_run, train
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.evaluation import evaluate
from jaxtask.studies.labels import by_group, measure_transferability
from jaxtask.studies.ranking import RankingSettings, rank_models

SUBJECTS = np.arange(100).repeat(20)


def of_subjects(rng, tasks):
    return {"patient": SUBJECTS} | {f"t{i}": rng.integers(0, 2, 100)[SUBJECTS] for i in range(tasks)}


def test_a_repeating_id_is_a_group_and_with_it_unrelated_tasks_are_not_supported():
    rng = np.random.default_rng(0)
    table = of_subjects(rng, 12)
    naive = measure_transferability(load(table, reading=Reading(columns=list(table)[1:], group="")))
    assert naive.pairs.supported.sum() > 30 and any("--group" in note for note in load(table).notes)
    table["echo"] = table["t0"] ^ (rng.random(100) < 0.2)[SUBJECTS]
    data = load(table)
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
    return folder, DataSource(str(folder / "labels.csv"))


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


def test_a_run_keeps_its_groups_apart(subjects, tmp_path):
    folder, source = subjects
    settings = TrainSettings(backbone=folder / "who.npy", freeze=True, split="train")
    train(source, settings, tmp_path)
    run = open_run(tmp_path)
    trained, tested = (set(run.dataset.groups[run.dataset.splits[name]]) for name in ("train", "test"))
    assert len(tested) == 12 and not trained & tested
    (found,) = evaluate(run).summary.itertuples()
    rows = run.dataset.splits["train"]
    apart, mixed = (
        jaxtask.fit_head(np.load(folder / "who.npy")[rows], run.dataset.classes[rows], groups=groups).accuracy
        for groups in (run.dataset.groups[rows], None)
    )
    assert found.high - found.low > 0.4 and run.log.accuracy[0] == apart < mixed - 0.2
    with pytest.raises(jaxtask.InputError, match="the splits differ"):
        train(source._replace(reading=Reading(group="")), settings, tmp_path)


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


ROW = np.arange(240)
PATIENT, LABEL = ROW // 8, ROW // 8 % 3


@pytest.mark.parametrize(
    ("columns", "groups", "tasks"),
    [
        ({"patient_id": PATIENT}, PATIENT, []),
        ({"PatientID": pd.Categorical(PATIENT)}, PATIENT, []),
        ({"lesion_id": np.maximum(ROW, 20)}, np.maximum(ROW, 20), []),
        ({"who": [f"P{n:03}" for n in PATIENT]}, PATIENT, []),
        ({"mouse_id": PATIENT % 6}, PATIENT % 6, []),
        ({"lesion_id": ROW // 2, "patient_id": PATIENT, "site_id": ROW // 80}, PATIENT, []),
        ({"session": ROW // 4, "speaker": ROW // 40}, ROW // 40, []),
        ({"rater_id": ROW % 37, "patient_no": PATIENT}, PATIENT, []),
        ({"camera_id": ROW % 4}, None, []),
        ({"product_id": LABEL + 7}, None, []),
        ({"class_id": LABEL, "category_id": PATIENT}, None, ["class_id", "category_id"]),
        ({"subject": np.array(["law", "art", "maths"])[ROW % 3]}, None, ["subject"]),
        ({"colour_name": np.array(["red", "tan", "blue"])[ROW % 3]}, None, ["colour_name"]),
        ({"idx": ROW % 200, "split": np.where(ROW < 200, "train", "test")}, None, []),
    ],
)
def test_ids_that_repeat_are_groups_and_no_tasks(columns, groups, tasks):
    data = load({"label": LABEL} | columns)
    assert data.tasks == ("label", *tasks)
    if groups is None:
        assert data.groups is None
    else:
        assert np.array_equal(*(np.equal.outer(own, own) for own in (data.groups, groups)))
        assert any("--group ''" in note for note in data.notes)


def test_options_overrule_an_id():
    table = {"label": LABEL, "patient_id": PATIENT, "day": ROW // 4}
    assert load(table, reading=Reading(columns=["label"])).groups.max() == 29
    named, plain = (load(table, reading=Reading(group=group)) for group in ("day", ""))
    assert (named.tasks, named.groups.max()) == (("label",), 59)
    for data in (
        plain,
        load(table, class_column="patient_id"),
        load(table, reading=Reading(columns=["patient_id"])),
        load({"patient_id": PATIENT}),
    ):
        assert "patient_id" in data.tasks and data.groups is None
    alone = load({"patient_id": PATIENT, "finding_id": LABEL})
    assert (alone.tasks, alone.groups.max()) == (("finding_id",), 29)
    assert load({"person_id": PATIENT, "label": [f"n{n}" for n in PATIENT]}).groups is None


def test_an_id_that_is_asked_for_is_a_task(subjects, tmp_path):
    folder, source = subjects
    assert (
        estimate(source.path, EstimateSettings(folder / "who.npy", tasks=["patient"])).tasks.accuracy[0]
        > 0.95
    )
    assert len(measure_transferability(source.path, sources=["patient"]).pairs) == 1
    assert measure_transferability(source.path, sources=["patient"], targets=["label"]).pairs.supported[0]
    train(source.path, TrainSettings(backbone=folder / "who.npy", freeze=True, task="patient"), tmp_path)
    (tmp_path / "rows.npz").unlink()
    assert evaluate(open_run(tmp_path)).summary.accuracy[0] > 0.95


def test_patients_who_are_the_classes_are_refused():
    table, features = {"label": LABEL, "patient_id": LABEL}, np.random.default_rng(0).normal(size=(240, 4))
    with pytest.raises(jaxtask.InputError, match=r"two groups.*--group"):
        estimate(table, EstimateSettings(features))
    with pytest.raises(jaxtask.InputError, match=r"too few groups.*--group"):
        ensure_row_splits(load(table))


@pytest.mark.parametrize("split", [{}, {"split": np.where(PATIENT < 24, "train", "test")}])
def test_a_run_that_knew_no_groups_is_evaluated_only_if_its_test_rows_are_apart(split, tmp_path):
    table, features = {"label": LABEL, "patient_id": PATIENT} | split, np.eye(3)[LABEL] + ROW[:, None] / 999
    settings = TrainSettings(backbone=features, freeze=True, keep_copies=True)
    train(load(table, reading=Reading(group="")), settings, tmp_path)
    if split:
        assert evaluate(open_run(tmp_path, table)).summary.rows[0] == 48
    else:
        with pytest.raises(jaxtask.InputError, match="splits"):
            evaluate(open_run(tmp_path, table))


def test_saved_episodes_that_divide_a_group_are_refused(tmp_path):
    data = load({"label": LABEL, "patient_id": PATIENT})
    sampler = EpisodeSampler(replace(data, groups=None), split=None, way=3, shot=5, query=15)
    save_episodes(tmp_path / "episodes.npz", sampler.sample(0, 3))
    with pytest.raises(jaxtask.InputError, match="a group in both"):
        load_episodes(tmp_path / "episodes.npz", data)
