import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import sqrtm
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance_nd

from jaxtask import task2vec_distance
from jaxtask.data import EpisodeSampler, load
from jaxtask.runs import TrainSettings, extract_features, train
from jaxtask.studies import evaluation, rivals
from jaxtask.studies.difficulty import DifficultySettings, measure_difficulty
from jaxtask.studies.evaluation import evaluate
from jaxtask.studies.rivals import RivalSettings
from jaxtask.studies.task2vec import task2vec_embedder
from jaxtask.training import Model
from tests.data import layouts
from tests.few_shot import write_birds, write_probe

TOY = TrainSettings(method="protonet", image_size=16, steps=1, validation_episodes=2, scaled=False)
FEW = DifficultySettings(episodes=40)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("difficulty")


@pytest.fixture(scope="module")
def cub(root):
    return load(write_birds(root))


@pytest.fixture(scope="module")
def run(cub, root):
    return train(cub, TOY, root / "first" / "run")


@pytest.fixture(scope="module")
def scenes(root):
    return load(layouts.write_sun(root, per_class=6, images=True))


def exact(costs):
    """The mean over all 5-way training tasks of the cheapest matching, from ``[way, base classes]`` costs."""
    tables = (costs[:, task] for task in itertools.combinations(range(costs.shape[1]), 5))
    return np.mean([table[linear_sum_assignment(table)].mean() for table in tables])


def gaps(novel, base):
    return cdist(novel, base, "cityblock") / base.shape[1]


def test_accuracy_is_evaluate_s_and_tad_is_scipy_s(run, cub):
    result, values = measure_difficulty([run], FEW), cub.attributes.values
    pd.testing.assert_frame_equal(result.summary, evaluate(run, FEW).summary)
    base, tasks = values[run.classes], values[result.episodes.classes]
    np.testing.assert_allclose(result.tasks.tad, [exact(gaps(task, base)) for task in tasks], atol=1e-6)
    means = np.mean(list(itertools.combinations(base, 5)), axis=1)
    np.testing.assert_allclose(result.tasks.marginal_tad, gaps(tasks.mean(1), means).mean(1), atol=1e-6)
    assert result.effects.r[0] == pytest.approx(result.tasks.tad.corr(result.tasks.accuracy))


def test_apnet_adds_d_theta_and_meets_the_same_episodes(run, cub, root):
    apnet = train(cub, replace(TOY, method="apnet", parts=False), root / "second" / "run")
    result = measure_difficulty([run, apnet], FEW)
    alone = evaluate(apnet, FEW).details.accuracy
    np.testing.assert_array_equal(result.tasks["accuracy_second/run"], alone)
    assert result.summary.difference.tolist() == pytest.approx([0, alone.mean() - result.summary.accuracy[0]])
    means = apnet.predicted_attributes().reshape(28, 6, -1).mean(1)
    expected = [exact(gaps(means[task], means[run.classes])) for task in result.episodes.classes]
    np.testing.assert_allclose(result.distances.d_theta, expected, atol=1e-5)


def test_attributes_of_two_data_sets_are_matched_by_name_and_value(run, cub, scenes):
    def table(dataset, colours):
        rng, count = np.random.default_rng(len(colours)), len(dataset.class_names)
        columns = {"wet": rng.uniform(size=count), "colour": np.resize(colours, count)}
        return pd.DataFrame({"class": dataset.class_names, **columns})

    ours, theirs = table(cub, ["red", "blue", "grey"]), table(scenes, ["red", "green", "amber", "blue"])
    target = load(scenes, attributes=theirs[["class", "colour", "wet"]].assign(extra=0.5))
    result = measure_difficulty([run], FEW, target=target, attributes=ours)
    base, novel = ours.iloc[run.classes], theirs.iloc[result.episodes.classes[0]]
    costs = gaps(novel[["wet"]], base[["wet"]]) + (novel.colour.to_numpy()[:, None] != base.colour.to_numpy())
    assert result.distances.tad[0] == pytest.approx(exact(costs / 2), abs=1e-6)
    assert "TAD uses 2 attributes: 'wet', 'colour'." in result.notes


def test_a_distance_that_cannot_be_had_is_a_note_unless_it_was_asked_for(run, cub, scenes, tmp_path):
    result = measure_difficulty([run], FEW, target=scenes)
    assert result.summary["data"][0] == "SUN" and result.effects.empty
    assert "no attribute of the same name" in result.notes[-1]
    with pytest.raises(ValueError, match="no attribute of the same name"):
        measure_difficulty([run], FEW, target=scenes, attributes=cub)
    lost = measure_difficulty([replace(run, data=None, folder=tmp_path / "run")], FEW, target=scenes)
    assert lost.accuracies.equals(result.accuracies) and "No distance" in lost.notes[-1]


def test_one_set_of_classes_has_no_slope_and_seen_classes_are_pointed_out(run, cub):
    sampler = EpisodeSampler(cub, split="base", way=5, shot=1, query=5)
    tasks = np.array(list(itertools.permutations(run.classes[:5]))[::10])
    result = measure_difficulty([run], FEW, episodes=sampler.sample_tasks(tasks))
    assert result.effects.empty and result.summary.split[0] == "base"
    assert "trained on classes of these episodes" in result.notes[-2]
    assert "too few different tasks" in result.notes[-1]


def test_runs_that_cannot_be_compared_are_refused(run, root):
    other = replace(run, folder=root / "other")
    for runs, message in [
        ([], "no run"),
        ([run, run], "given twice"),
        ([run, replace(other, settings=TrainSettings())], "Supervised runs"),
        ([run, replace(other, digests={"labels": ""})], "different data"),
    ]:
        with pytest.raises(ValueError, match=message):
            measure_difficulty(runs, FEW)
    result = measure_difficulty([run, replace(other, classes=run.classes[1:])], FEW)
    assert result.distances.empty and "different classes" in result.notes[-1]


def test_a_slow_evaluation_is_kept_for_the_same_episodes_only(run, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path))
    monkeypatch.setattr(evaluation, "_SECONDS_WORTH_KEEPING", 0)
    first = measure_difficulty([run], FEW)
    monkeypatch.setattr(Model, "classify_episodes", None)
    pd.testing.assert_frame_equal(measure_difficulty([run], FEW).summary, first.summary)
    with pytest.raises(TypeError):
        measure_difficulty([run], replace(FEW, seed=1))


def test_rivals_match_their_formulas_and_resume(run, cub, tmp_path, monkeypatch):
    write_probe(tmp_path)
    probing = RivalSettings(tmp_path, 16, task2vec_tasks=12, task2vec_samples=10, task2vec_references=1)
    settings, calls = replace(FEW, rivals=probing), []

    def interrupted_once(a, b):
        calls.append(a)
        if len(calls) == 12:
            raise KeyboardInterrupt
        return task2vec_distance(a, b)

    monkeypatch.setattr(rivals.metrics, "task2vec_distance", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        measure_difficulty([run], settings)
    result = measure_difficulty([run], settings)
    assert len(calls) == 14
    assert result.times.set_index("distance").tasks.to_dict() == dict.fromkeys(
        ["tad", "marginal_tad", "fid", "emd"], 40
    ) | {"task2vec": 12}
    assert (result.times.seconds > 0).all() and result.distances.task2vec.count() == 12

    rows, found = np.concatenate(result.episodes[1:], axis=-1)[11], result.distances.iloc[11]
    features = extract_features(cub, tmp_path, image_size=16).values.astype(float)
    task, base = features[rows.ravel()], features[cub.class_rows("base")]
    first, second = (np.cov(side.T) + 1e-12 * np.eye(4) for side in (task, base))
    fid = np.sum((task.mean(0) - base.mean(0)) ** 2) + np.trace(
        first + second - 2 * sqrtm(first @ second).real
    )
    emd = wasserstein_distance_nd(features[rows].mean(1), base.reshape(14, 6, -1).mean(1))
    embed = task2vec_embedder(cub, probe=tmp_path, image_size=16, samples=10)
    reference = np.concatenate(
        EpisodeSampler(cub, split="base", way=5, shot=1, query=5).sample(0, 1)[1:], axis=-1
    )
    expected = fid, emd, task2vec_distance(embed(rows), embed(reference)), np.linalg.norm(embed(rows))
    np.testing.assert_allclose(found[["fid", "emd", "task2vec", "task2vec_norm"]], expected, rtol=1e-2)
