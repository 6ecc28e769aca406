import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import pearsonr
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from jaxtask.data import digits, load
from jaxtask.runs import TrainSettings, open_run, train
from jaxtask.studies.transfer import TransferSettings, _sources, measure_transfer
from jaxtask.training.together import Steps, at_once, finished

TRAINING = TrainSettings(image_size=16, steps=40, batch_size=32, augmentation="none")
TARGETS = ("even", "prime", "is zero", "loops", "patchy", "constant", "untested")
SETTINGS = TransferSettings(TRAINING, ("even", "prime", "constant"), TARGETS)


@pytest.fixture(scope="module")
def dataset():
    data = digits().subset(np.arange(500))
    square, rows = data.labels[:, data.task_index("square")], np.arange(500)
    extra = {
        "patchy": np.where(rows % 3, square, -1),
        "constant": 0 * square,
        "untested": np.where(np.isin(rows, data.splits["test"]), -1, square),
    }
    return replace(
        data,
        tasks=(*data.tasks, *extra),
        labels=np.column_stack([data.labels, *extra.values()]),
        label_names=(*data.label_names, *[("no", "yes")] * 3),
    )


@pytest.fixture(scope="module")
def swept(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return folder, measure_transfer(dataset, SETTINGS, folder)


@pytest.fixture(scope="module")
def run(dataset, swept):
    folder, result = swept
    return open_run(folder / "networks" / result.sources.network[0], dataset)


def test_class_attributes_are_the_tasks_of_data_that_has_only_classes(dataset, tmp_path):
    """The network has the shape of the sweep's, so nothing is compiled."""
    table = {"class": dataset.class_names, "odd": [0.1, 0.5] * 5, "small": [1, 1, 1, None, *[0] * 6]}
    only = replace(
        dataset, tasks=("digit",), labels=dataset.classes[:, None], label_names=(dataset.class_names,)
    )
    data = load(only, attributes=table)
    idle = measure_transfer(data, TransferSettings(TRAINING, ["odd"], ["small"]), tmp_path, job=(2, 2))
    assert idle.unfinished == ("odd",)
    train(data, replace(TRAINING, task="odd", steps=1), tmp_path / "run")
    labels, digit = open_run(tmp_path / "run", data).dataset.labels, dataset.classes
    np.testing.assert_array_equal(labels.T, [digit, digit % 2, np.where(digit == 3, -1, digit < 3)])


def labelled(dataset, task, split):
    rows = dataset.splits[split]
    rows = rows[dataset.labels[rows, dataset.task_index(task)] >= 0]
    return rows, dataset.labels[rows, dataset.task_index(task)]


def test_errors_are_those_of_an_svm_on_the_labelled_rows(dataset, swept, run):
    (train, y), (test, truth) = (labelled(dataset, "patchy", split) for split in ("train", "test"))
    error = 1 - LinearSVC().fit(run.features(train), y).score(run.features(test), truth)
    majority = np.mean(truth != np.bincount(y).argmax())
    found = swept[1].pairs.set_index(["source", "target"]).loc["even", "patchy"]
    assert [found.test_error, found.gain, found.test_rows] == pytest.approx(
        [error, majority - error, len(test)]
    )
    assert found.gain > 0.1
    test, truth = labelled(dataset, "even", "test")
    assert swept[1].sources.dedicated_error[0] == pytest.approx(np.mean(run.logits(test).argmax(1) != truth))


@pytest.mark.parametrize("target", ["prime", "is zero", "loops", "patchy"])
def test_theorem_1_holds_for_the_trained_network(dataset, swept, run, target):
    rows, y = labelled(dataset, target, "train")
    z, source = dataset.labels[rows, dataset.task_index("even")], softmax(run.logits(rows), axis=1)
    given = pd.crosstab(z, y, normalize="index").to_numpy()
    attained = np.log((source @ given)[np.arange(len(y)), y]).mean()
    bound = swept[1].pairs.set_index(["source", "target"]).bound["even", target]
    assert bound == pytest.approx(np.log(source[np.arange(len(z)), z] * given[z, y]).mean(), abs=1e-4)
    assert bound <= attained


def test_correlations_leave_out_targets_that_cannot_be_scored(swept):
    result = swept[1]
    own = result.pairs[result.pairs.source == "even"].set_index("target")
    assert own.status[["constant", "untested"]].tolist() == ["one class", "no test labels"]
    own, found = own.drop(["constant", "untested"]), result.sources.iloc[0]
    assert (found.r, found.p) == pytest.approx(
        tuple(pearsonr(own.conditional_entropy, own.test_error)), abs=1e-5
    )
    assert found.hardness_r == pytest.approx(pearsonr(own.hardness, own.test_error)[0], abs=1e-5)
    assert found.information_r == pytest.approx(pearsonr(own.mutual_information, own.gain)[0], abs=1e-5)
    assert all(text in " ".join(result.notes) for text in ("sources 'constant'", "one class", "'untested'"))


def test_finished_sources_need_no_network(dataset, swept, tmp_path):
    shutil.copytree(swept[0] / "results", tmp_path / "results")
    for path in (tmp_path / "results").iterdir():  # As if written before this setting existed.
        record = json.loads(path.read_text())
        del record["fixed"]["training"]["first_order"]
        path.write_text(json.dumps(record))
    pd.testing.assert_frame_equal(measure_transfer(dataset, SETTINGS, tmp_path).pairs, swept[1].pairs)
    assert not (tmp_path / "networks").exists()


def test_interrupted_jobs_give_the_same_result_and_compile_nothing_new(
    dataset, swept, tmp_path, monkeypatch, caplog
):
    def interrupted(*given, fit=_sources.fit_svms):
        yield next(fit(*given))
        raise KeyboardInterrupt

    shutil.copytree(swept[0] / "networks", tmp_path / "networks")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_sources, "fit_svms", interrupted)
        measure_transfer(dataset, SETTINGS, tmp_path, job=(2, 2))
    (kept,) = (tmp_path / "results").iterdir()
    assert list(json.loads(kept.read_text())["targets"]) == ["even"]
    assert measure_transfer(dataset, SETTINGS, tmp_path, job=(1, 2)).unfinished == ("prime",)
    pd.testing.assert_frame_equal(
        measure_transfer(dataset, SETTINGS, tmp_path, job=(2, 2)).pairs, swept[1].pairs
    )
    with jax.log_compiles():
        patchy = replace(TRAINING, task="patchy")
        finished(_sources.measure_source(dataset, dataset, "jax", False, tmp_path, patchy, [], {}))
    assert "Compiling" not in caplog.text


def test_other_settings_data_and_formats_are_refused(dataset, swept, tmp_path):
    with pytest.raises(ValueError, match="steps was 40 and is now 41"):
        measure_transfer(dataset, replace(SETTINGS, training=replace(TRAINING, steps=41)), swept[0])
    with pytest.raises(ValueError, match="the labels differ"):
        measure_transfer(replace(dataset, labels=dataset.labels[::-1]), SETTINGS, swept[0])
    (tmp_path / "results").mkdir()
    for text, message in ('{"format_version": 4}', "format version 4"), ("{", "damaged"):
        (tmp_path / "results" / "source-even.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            measure_transfer(dataset, SETTINGS, tmp_path)


def test_a_source_that_diverges_does_not_lose_the_others(dataset, swept, tmp_path, monkeypatch):
    @at_once
    def diverge(data, settings, out, **loop) -> Steps[None]:
        raise FloatingPointError("The loss is not finite.")

    shutil.copytree(swept[0] / "results", tmp_path / "results")
    monkeypatch.setattr(_sources, "train", diverge)
    result = measure_transfer(dataset, replace(SETTINGS, sources=("square", "even", "prime")), tmp_path)
    assert result.sources.source.tolist() == ["even", "prime"] and not result.unfinished
    assert "Left out the source 'square'. The loss is not finite." in result.notes


def test_an_unlabelled_test_split_is_replaced_as_in_training(dataset, tmp_path):
    labels = np.where(np.isin(dataset.rows(), dataset.splits["test"])[:, None], -1, dataset.labels)
    blind = replace(dataset, labels=labels)
    result = measure_transfer(blind, TransferSettings(TRAINING, ["even"], ["prime"]), tmp_path)
    run = open_run(tmp_path / "networks" / result.sources.network[0], blind)
    (train, y), (test, truth) = (labelled(run.dataset, "prime", split) for split in ("train", "test"))
    assert not np.intersect1d(test, [*train, *dataset.splits["test"]]).size
    error = 1 - LinearSVC().fit(run.features(train), y).score(run.features(test), truth)
    assert result.pairs.test_error.item() == pytest.approx(error)


def test_targets_that_cannot_be_scored_are_refused_before_training(dataset, tmp_path):
    with pytest.raises(ValueError, match=r"No test row .* 'untested'"):
        measure_transfer(dataset, TransferSettings(TRAINING, ["even"], ["untested"]), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("labels_per_call", [10**6, 900])
def test_both_solvers_give_the_same_errors(monkeypatch, labels_per_call):
    monkeypatch.setattr(
        _sources, "_LABELS_PER_CALL", labels_per_call
    )  # Three columns: a target straddles two calls.
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 6)).astype("f")
    noisy = features + rng.normal(size=features.shape)
    labels = np.stack(
        [3 + 4 * (noisy[:, 0] > 0), 2 * noisy[:, 1:5].argmax(1), np.zeros(600), noisy[:, 5] > 1], 1
    )
    labels = np.where(rng.random(labels.shape) < 0.2, -1, labels).astype(int)
    train, test = (_sources.Examples(features[rows], labels[rows]) for rows in np.split(np.arange(600), 2))
    ours, theirs = (
        pd.DataFrame(_sources.fit_svms(train, test, solver), columns=["wrong", "status"])
        for solver in ("jax", "sklearn")
    )
    assert ours.status.tolist() == theirs.status.tolist() == ["ok", "ok", "one class", "ok"]
    errors = ([pd.Series(wrong, dtype=float).mean() for wrong in each.wrong] for each in (ours, theirs))
    np.testing.assert_allclose(*errors, atol=0.005)


def test_asking_for_scikit_learn_fits_again_and_its_results_then_serve(dataset, swept, tmp_path):
    folder, settings = (
        shutil.copytree(swept[0], tmp_path / "copy"),
        TransferSettings(TRAINING, ["even"], ["prime"]),
    )
    solvers = [
        measure_transfer(dataset, replace(settings, svm=svm), folder).pairs.svm.item()
        for svm in ("jax", "sklearn", "jax")
    ]
    assert solvers == ["jax", "sklearn", "sklearn"]


def test_an_unconverged_svm_is_marked_and_still_scored():
    rng = np.random.default_rng(0)
    examples = _sources.Examples(100 + rng.random((20, 30)), rng.integers(0, 2, (20, 1)))
    ((wrong, status),) = _sources.fit_svms(examples, examples, "sklearn")
    with pytest.warns(ConvergenceWarning):
        same = LinearSVC(random_state=0).fit(examples.features, examples.labels[:, 0])
    assert (wrong.mean(), status) == (
        pytest.approx(1 - same.score(examples.features, examples.labels[:, 0])),
        "not converged",
    )
