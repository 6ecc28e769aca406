import dataclasses

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from experiments.benchmarks import score_formulas
from jaxtask import fit_head
from jaxtask._core.sampling import by_turns
from jaxtask.data import load
from jaxtask.data.splits import with_split
from jaxtask.runs import TrainSettings, extract_features
from jaxtask.runs.data import with_splits
from jaxtask.studies import ranking
from jaxtask.studies.ranking import SCORES, RankingSettings, rank_models, score_features
from tests.pretrained import write_photos

LABELS = np.arange(80) % 4
DATASET = load({"kind": LABELS})


def save(folder, name, signal, seed=0):
    values = np.random.default_rng(seed).normal(size=(80, 12)) + signal * np.eye(12)[LABELS]
    np.savez(folder / f"{name}.npz", features=values, probabilities=softmax(values, axis=1))
    return str(folder / f"{name}.npz")


def test_models_are_ranked_and_failing_ones_marked(tmp_path):
    np.save(tmp_path / "nan.npy", np.full((80, 12), np.nan))
    models = {
        "noise": save(tmp_path, "noise", 0),
        "nan": tmp_path / "nan.npy",
        "good": save(tmp_path, "good", 8),
        "absent": tmp_path / "absent",
        "fair": save(tmp_path, "fair", 2.5),
        "needs images": "untrained:nothing",
    }
    ranking = rank_models(DATASET, models)
    table = ranking.models
    assert list(table["model"]) == ["good", "fair", "noise", "nan", "absent", "needs images"]
    assert list(table["rank"].fillna(0)) == [1, 2, 3, 0, 0, 0]
    assert list(table["first"][:3]) == [1, 0, 0]
    assert list(table["worst_rank"][:3]) == [1, 2, 3]
    assert "NaN" in table["error"][3]
    assert sum("was not ranked" in note for note in ranking.notes) == 3
    assert not any("does not settle" in note for note in ranking.notes)
    stored = np.load(models["fair"])
    for score in SCORES:
        given = stored["probabilities" if score in ("leep", "nce") else "features"]
        formula = getattr(score_formulas, score.replace("knn", "knn_accuracy"))
        assert table[score][1] == pytest.approx(formula(given, LABELS), rel=1e-3)
    assert (
        table.accuracy[1] == fit_head(stored["features"], LABELS).accuracy
        and table.majority_accuracy[1] == 0.25
    )
    assert set(ranking.scores["choice"]) == {"good"}


def test_data_without_splits_is_divided_as_for_training():
    data = load({"class": np.arange(80) % 10})
    for split, method in ("test", "supervised"), ("novel", "protonet"):
        held_out = with_split(data, split).rows(split)
        np.testing.assert_array_equal(held_out, with_splits(data, TrainSettings(method)).rows(split))


def test_equals_share_first_place_with_a_warning(tmp_path):
    ranking = rank_models(DATASET, [save(tmp_path, "a", 2), save(tmp_path, "b", 2)])
    assert list(ranking.models["first"]) == [0.5, 0.5]
    assert "does not settle" in ranking.notes[-1]


def test_a_score_of_probabilities_cannot_rank_a_model_without_them(tmp_path):
    np.save(tmp_path / "bare.npy", np.eye(12)[LABELS])
    table = rank_models(
        DATASET, [tmp_path / "bare.npy", save(tmp_path, "a", 2)], RankingSettings(by="leep")
    ).models
    assert "no classifier" in table["error"][1]


def test_missing_labels_are_left_out_and_large_targets_sampled(tmp_path):
    dataset = dataclasses.replace(DATASET, labels=np.where(np.arange(80) < 8, -1, LABELS)[:, None])
    ranking = rank_models(dataset, [save(tmp_path, "a", 20)], RankingSettings(max_rows=40, subsamples=1))
    assert (ranking.rows, ranking.models["knn"][0]) == (40, 1)
    assert "8 rows with no label" in ranking.notes[0]


def test_unreadable_images_are_left_out_on_request(tmp_path):
    for row in range(81):
        (tmp_path / f"data/{row % 4}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(tmp_path / f"data/{row % 4}/{row}.png")
    (tmp_path / "data/0/0.png").write_text("")
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(81, 12)))
    settings = RankingSettings(skip_unreadable=True, image_size=2)
    assert rank_models(load(tmp_path / "data"), [tmp_path / "a.npy"], settings).rows == 80
    for row in range(1, 30):
        (tmp_path / f"data/{row % 4}/{row}.png").write_text("")
    assert (
        rank_models(
            load(tmp_path / "data"), [tmp_path / "a.npy"], dataclasses.replace(settings, max_rows=50)
        ).rows
        == 50
    )


def test_samples_keep_class_shares_and_neighbours():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [100, 60, 40])
    np.testing.assert_allclose(np.bincount(labels[by_turns(rng, labels)[:100]]), [50, 30, 20], atol=2)
    many = np.arange(400) // 4
    assert set(np.bincount(many[by_turns(rng, many)[:60]])) == {0, 2}


def test_what_cannot_be_ranked_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"No model could be scored.\n.*absent"):
        rank_models(DATASET, [tmp_path / "absent.npy"])
    with pytest.raises(ValueError, match="--task"):
        rank_models(load({"a": LABELS, "b": LABELS}), ["conv4"])
    with pytest.raises(ValueError, match="two classes"):
        rank_models(DATASET.subset(np.arange(5)), ["conv4"])
    with pytest.raises(ValueError, match="no score 'best'"):
        RankingSettings(by="best")


def test_knn_is_of_a_sample_of_many_rows_unless_it_decides(monkeypatch):
    monkeypatch.setattr("jaxtask._core.defaults.MAX_ROWS", 40)
    labels, seen = np.arange(100) % 2, []
    monkeypatch.setitem(ranking._OF_FEATURES, "knn", lambda features, labels: seen.append(len(labels)) or 0.5)
    data, features = load({"class": labels}), np.random.default_rng(0).normal(size=(100, 20))
    assert any("sample of 40" in note for note in ranking.rank_models(data, [features]).notes)
    ranking.rank_models(data, [features], ranking.RankingSettings(by="knn", subsamples=1))
    assert seen == [40, 100, 50]


def test_the_features_are_ranked_in_the_precision_that_was_asked_for(tmp_path):
    data, model = load(write_photos(tmp_path)), "untrained:conv4"
    found = rank_models(data, [model], RankingSettings(image_size=16, precision="bfloat16", split="all"))
    exact, rounded = (
        score_features("logme", extract_features(data, model, image_size=16, precision=name), data.classes)
        for name in ("float32", "bfloat16")
    )
    assert found.models.logme.item() == rounded != exact
