"""The episodes that studies draw keep duplicates on one side."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from jaxtask.classify import duplicates
from jaxtask.data import EpisodeSampler, load
from jaxtask.runs import TrainSettings, train
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from jaxtask.studies.sweep import SweepSettings, sweep

TOY = TrainSettings(method="protonet", image_size=16, steps=1, shot=5, validation_episodes=2)
TEST = EvaluationSettings(episodes=200, query=5)


def write_noise(folder, distinct, times):
    """25 classes of noise, on which no model beats chance. Each picture is saved ``times`` times."""
    rng = np.random.default_rng(0)
    for label in range(25):
        (folder / f"c{label}").mkdir(parents=True)
        for picture, pixels in enumerate(rng.integers(0, 256, (distinct, 16, 16, 3), np.uint8)):
            for copy in range(times):
                Image.fromarray(pixels).save(folder / f"c{label}" / f"{picture}-{copy}.png")
    return folder


@pytest.fixture(scope="module")
def repeated(tmp_path_factory):
    return write_noise(tmp_path_factory.mktemp("repeated"), distinct=8, times=5)


@pytest.fixture(scope="module")
def run(repeated, tmp_path_factory):
    return train(repeated, TOY, tmp_path_factory.mktemp("runs") / "run")


def test_noise_saved_five_times_scores_chance(run):
    result = evaluate(run, TEST)
    pictures = np.array([run.dataset.images.name(row).rsplit("-", 1)[0] for row in run.dataset.rows()])
    for _, support, query in zip(*result.episodes, strict=True):
        assert not set(pictures[support].ravel()) & set(pictures[query].ravel())
    assert result.summary.accuracy[0] == pytest.approx(0.2, abs=0.06)
    [note] = [note for note in result.notes if "duplicates" in note]
    assert note.kind == "warning" and "Of the 200 rows that episodes are drawn from, 160 are" in note

    kept = evaluate(replace(run, settings=replace(run.settings, keep_copies=True)), TEST)
    assert kept.summary.accuracy[0] > 0.4 and not any("duplicates" in note for note in kept.notes)


def test_a_sweep_meets_the_same_episodes_and_says_so(run, repeated, tmp_path):
    result = sweep(repeated, SweepSettings(TOY, {"seed": [0]}, TEST), tmp_path)
    assert result.summary.accuracy[0] == pytest.approx(evaluate(run, TEST).summary.accuracy[0])
    assert any("160 are duplicates" in note for note in result.notes)


def test_a_sweep_searches_for_duplicates_once(repeated, tmp_path, monkeypatch):
    def search(*given, find=duplicates.find_copies):
        searches.append(given)
        return find(*given)

    searches = []
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(duplicates, "find_copies", search)
    result = sweep(repeated, SweepSettings(TOY, {"seed": [0, 1, 2]}, TEST), tmp_path / "sweep")
    assert result.summary.seeds[0] == 3 and len(searches) == 1


def test_a_run_and_other_data_can_be_given_as_paths(run, repeated):
    found = evaluate(run.folder, TEST, target=repeated).details
    assert found.equals(evaluate(run, TEST, target=load(repeated)).details)


@pytest.mark.parametrize(("distinct", "times", "warned"), [(10, 1, False), (1, 10, True)])
def test_episodes_are_the_plain_ones_without_duplicates_or_with_nothing_else(
    run, tmp_path, distinct, times, warned
):
    target = load(write_noise(tmp_path, distinct, times))
    result = evaluate(run, TEST, target=target)
    plain = EpisodeSampler(target, split=None, way=5, shot=5, query=5).sample(0, TEST.episodes)
    np.testing.assert_equal(tuple(result.episodes), tuple(plain))
    assert ["too high" in note for note in result.notes if "duplicates" in note] == [True] * warned
