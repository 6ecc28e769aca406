"""The classifiers that need no training, and unbalanced episodes, from the front door."""

from dataclasses import replace

import numpy as np
import pytest

import jaxtask
from jaxtask import InputError
from jaxtask.data import Dataset, EpisodeSampler, digits, load_episodes, save_episodes
from jaxtask.data.episodes import is_unbalanced
from jaxtask.methods import check_method
from jaxtask.methods.table import CLASSIFIERS
from jaxtask.studies.evaluation import accuracies_of

RNG = np.random.default_rng(0)
CLASSES = np.arange(12).repeat(80)
FEATURES = (RNG.normal(size=(12, 16))[CLASSES] + RNG.normal(size=(960, 16)) + 3).astype(np.float32)
SPLITS = {"base": np.arange(6), "novel": np.arange(6, 12)}
DATA = Dataset("blobs", ("class",), CLASSES[:, None], (tuple("abcdefghijkl"),), "class", class_splits=SPLITS)
FEW = {"episodes": 20}


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    return jaxtask.train(
        DATA, method="ptmap", model=FEATURES, freeze=True, out=tmp_path_factory.mktemp("run")
    )


def sampler_of(data, query=15):
    return EpisodeSampler(data, split="novel", way=5, shot=2, query=query)


def test_unbalanced_shares_vary_as_dirichlet_2_does():
    episodes = sampler_of(DATA).unbalanced(balanced := sampler_of(DATA).sample(0, 600))
    counts = (CLASSES[episodes.query].reshape(600, -1, 1) == episodes.classes[:, None]).sum(1)
    assert (counts.sum(1) == 75).all() and np.array_equal(episodes.support, balanced.support)
    assert (counts / 75).var() == pytest.approx(0.2 * 0.8 / 11, rel=0.08)
    rows = np.sort(np.concatenate([episodes.support, episodes.query], -1).reshape(600, -1))
    assert np.diff(rows).all()


@pytest.mark.parametrize("link", ["groups", "copies"])
def test_unbalanced_queries_stay_apart_from_the_support_even_in_small_classes(link):
    ids = np.arange(960) // 4
    sampler = sampler_of(replace(DATA, **{link: ids}), query=60)
    episodes = sampler.unbalanced(sampler.sample(0, 30))
    assert is_unbalanced(episodes, DATA)
    for _, support, query in zip(*episodes, strict=True):
        assert not np.isin(ids[query], ids[support]).any() and len(np.unique(query)) == 300


def test_unbalanced_episodes_are_stored_and_checked(frozen, tmp_path):
    first = jaxtask.evaluate(frozen, unbalanced=True, **FEW)
    save_episodes(path := tmp_path / "episodes.npz", first.episodes)
    again = jaxtask.evaluate(frozen, episodes_from=path)
    assert again.summary.unbalanced.item() and again.accuracies.equals(first.accuracies)
    by_logits = accuracies_of(frozen.episode_logits(first.episodes), first.episodes, DATA)
    np.testing.assert_allclose(by_logits, first.tasks.accuracy)
    save_episodes(path, first.episodes._replace(query=first.episodes.query % 80))
    with pytest.raises(InputError, match="not drawn from"):
        load_episodes(path, DATA)


def test_a_table_with_a_transductive_method_shows_both_kinds(frozen):
    both = jaxtask.evaluate(frozen, method=["simpleshot", "ptmap"], **FEW)
    plain, forced = (row for _, row in both.summary.iterrows())
    assert forced.transductive and not plain.transductive
    assert forced.accuracy > plain.accuracy and forced.unbalanced_accuracy < forced.accuracy - 0.05
    assert forced.unbalanced_accuracy == jaxtask.evaluate(frozen, unbalanced=True, **FEW).summary.accuracy[0]
    assert "Which is better on unbalanced queries?" in str(both)
    for alone in ({"unbalanced": False}, {"method": "simpleshot"}, {"transductive": False}):
        assert "unbalanced_accuracy" not in jaxtask.evaluate(frozen, **alone, **FEW).summary


def nearest_accuracy(features, classes, episodes, centre):
    rows = (features - centre) / np.linalg.norm(features - centre, axis=1, keepdims=True)
    gaps = rows[episodes.query][:, :, :, None] - rows[episodes.support].mean(2)[:, None, None]
    return accuracies_of(-np.square(gaps).sum(-1), episodes, classes)


def test_a_classifier_goes_on_the_backbone_of_a_supervised_run(tmp_path):
    data = digits()
    run = jaxtask.train(data, image_size=16, steps=2, option={"width": 8}, out=tmp_path)
    result = jaxtask.evaluate(run, method="simpleshot", way=3, **FEW)
    assert not np.isin(np.concatenate(result.episodes[1:], -1), data.rows("train")).any()
    assert any("trained on classes of these episodes" in note for note in result.notes)
    features = run.features()
    expected = nearest_accuracy(features, data, result.episodes, features[data.rows("train")].mean(0))
    assert result.summary.accuracy[0] == pytest.approx(expected.mean(), abs=0.02)


def test_a_frozen_run_subtracts_the_mean_of_the_base_classes(tmp_path):
    jaxtask.train(DATA, method="simpleshot", model=FEATURES, freeze=True, out=tmp_path)
    result = jaxtask.evaluate(tmp_path, data=DATA, shot=3, **FEW)
    expected = nearest_accuracy(FEATURES, DATA, result.episodes, FEATURES[CLASSES < 6].mean(0))
    np.testing.assert_allclose(result.tasks.accuracy, expected)


@pytest.mark.parametrize("method", ["ridge", "bdcspn"])
def test_a_backbone_is_trained_for_a_classifier(method, tmp_path):
    small = {"image_size": 16, "steps": 2, "way": 2, "option": {"width": 8}, "validation_episodes": 2}
    run = jaxtask.train(digits(), method=method, **small, out=tmp_path)
    assert run.model.method.episodic == (method == "ridge")
    centre, features = run.variables["batch_stats"]["centre"], run.features(run.dataset.class_rows("base"))
    assert np.corrcoef(centre, features.mean(0))[0, 1] > 0.8
    assert jaxtask.evaluate(tmp_path, data=digits(), **FEW).summary.accuracy[0] > 0.5


def test_mistakes_are_named(frozen):
    with pytest.raises(InputError, match="simpleshot"):
        jaxtask.evaluate(frozen, method="maml")
    with pytest.raises(InputError, match="balanced episodes"):
        jaxtask.evaluate(frozen, unbalanced=True, rivals=True, **FEW)
    with pytest.raises(InputError, match="alpha must be a number above 1"):
        check_method(CLASSIFIERS["alpha-tim"].build, alpha=1)
