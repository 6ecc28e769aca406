import inspect
import json
import shutil
from dataclasses import replace

import chex
import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from jaxtask import InputError
from jaxtask.data import Attributes, Dataset, EpisodeSampler, ImageArrays, load_class_table
from jaxtask.methods.table import CLASSIFIERS, METHODS
from jaxtask.runs import TRAN_2019, Run, TrainSettings, hu_2023, open_run, options, train
from jaxtask.settings.parts import keywords_of
from jaxtask.studies.difficulty import measure_difficulty
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from jaxtask.studies.forecast import ForecastSettings, forecast
from tests.training import toy

CLASSES = toy.examples().labels
DATA = Dataset(
    name="toy",
    tasks=("odd", "high", "class"),
    labels=np.stack([np.where(np.arange(48) % 8 == 1, -1, CLASSES % 2), CLASSES // 3, CLASSES], axis=1),
    label_names=(("no", "yes"), ("no", "yes"), tuple("abcdef")),
    class_task="class",
    splits={name: np.flatnonzero(np.isin(np.arange(48) % 8, at)) for name, at in
            {"train": [2, 3, 4, 5, 6], "val": [7], "test": [0, 1]}.items()},
    class_splits={"base": np.array([0, 2, 4]), "novel": np.array([1, 3, 5])},
    attributes=Attributes(tuple("vwxyz"), toy.examples().attributes[::8]),
    images=ImageArrays(toy.examples().images),
    parts=6 * toy.examples().parts,
)  # fmt: skip
PLAIN = TrainSettings(
    image_size=6, steps=6, batch_size=8, learning_rate=0.03, optimiser="sgd", validate_every=3
)
FEW = replace(PLAIN, method="protonet", way=3, batch_size=None, inner_steps=1, augmentation="none")
SHORT = EvaluationSettings(episodes=8)


@pytest.fixture(scope="module", autouse=True)
def tiny_backbone():
    with pytest.MonkeyPatch.context() as patch, jax.default_matmul_precision("highest"):
        patch.setattr(options, "make_backbone", lambda name: toy.Tiny())
        yield


@pytest.fixture(scope="module")
def supervised(tmp_path_factory):
    return train(DATA, replace(PLAIN, task="odd"), tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def protonet(tmp_path_factory):
    return train(DATA, FEW, tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize(
    "method", [name for name, recipe in METHODS.items() if recipe.few_shot and name not in CLASSIFIERS]
)
def test_every_few_shot_method_trains_is_labelled_and_is_forecast(method, tmp_path):
    batch = 8 if method == "baseline++" else 1
    train(DATA, replace(FEW, method=method, batch_size=batch, steps=2), tmp_path)
    run = open_run(tmp_path, DATA)
    result = evaluate(run, SHORT)
    row, called = result.summary.iloc[0], run.episode_logits(result.episodes).argmax(-1)
    truth = CLASSES[result.episodes.query]
    assert row.accuracy == pytest.approx(
        np.mean(result.episodes.classes[np.arange(8)[:, None, None], called] == truth)
    )
    assert (row.transductive, row.uses_parts) == (method in ("maml", "relationnet"), method == "apnet")
    assert not run.in_mode(transductive=False).model.method.transductive
    assert run.classes.tolist() == [0, 2, 4]
    if method == "baseline++":  # base classes are re-indexed for the head
        assert run.logits([0]).shape == (1, 3)
    if method == "apnet":
        np.testing.assert_allclose(run.predicted_attributes(), expit(run.features()), atol=1e-6)

    # A forecast is fitted to the method's own answers.
    table = {"class": ["one", "two", "three"], **{name: [0.0, 0.5, 1.0] for name in "vwxyz"}}
    found = forecast(run, ForecastSettings(validation_tasks=20), table=load_class_table(table))
    sampler = EpisodeSampler(DATA, split="novel", way=3, shot=1, query=7)
    same = sampler.sample_tasks(sampler.sample(0, 20).classes.repeat(3, axis=0))
    np.testing.assert_allclose(found.validation.accuracy, evaluate(run, episodes=same).details.accuracy)
    assert 1 / 3 - 1e-6 <= found.tasks.accuracy.item() <= 1


@pytest.mark.parametrize("name", METHODS)
def test_every_argument_of_a_method_is_a_setting_or_an_option_of_a_classifier(name):
    arguments, given = keywords_of(METHODS[name].build), {*vars(TrainSettings()), "classes", "attributes"}
    options = [default for argument, default in arguments.items() if argument not in given]
    assert (name in CLASSIFIERS or not options) and inspect.Parameter.empty not in options


def edited(run, folder, edit):
    record = json.loads((shutil.copytree(run.folder, folder) / "run.json").read_text())
    edit(record)
    (folder / "run.json").write_text(json.dumps(record))
    return folder


def test_a_run_from_before_a_setting_existed_opens_and_resumes(supervised, tmp_path):
    folder = edited(
        supervised, tmp_path / "run", lambda record: record["fixed"]["settings"].pop("inner_rate")
    )
    assert open_run(folder).settings == supervised.settings
    assert train(DATA, replace(PLAIN, task="odd", steps=7), folder).step == 7


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda record: record.pop("about"), "missing required field `about`"),
        (lambda record: record["about"].pop("classes"), "missing required field `classes`"),
        (lambda record: record["about"].update(classes=[0]), "do not agree"),
        (lambda record: record["about"].update(source={"path": 3}), "source"),
        (lambda record: record.update(steps="many"), "steps"),
        (lambda record: record["fixed"]["digests"].clear(), "lacks the digests"),
        (lambda record: record["fixed"]["settings"].update(image_size=None), "image_size"),
        (lambda record: record["fixed"]["settings"].update(method="other"), "no method 'other'"),
        (lambda record: record["fixed"]["settings"].update(dropout=0.1), "unknown settings 'dropout'"),
    ],
)
def test_a_damaged_record_names_its_fault(supervised, tmp_path, edit, message):
    with pytest.raises(InputError, match=rf"run\.json.*{message}"):
        open_run(edited(supervised, tmp_path / "run", edit))


def test_changed_images_give_no_number_unless_allowed(supervised, protonet):
    pixels = toy.examples().images.copy()
    pixels[8] = 0
    changed = replace(DATA, images=ImageArrays(pixels))
    table = load_class_table(
        {"class": ["one", "two", "three"], **{name: [0.0, 0.5, 1.0] for name in "vwxyz"}}
    )
    with pytest.raises(InputError, match="images of toy have changed"):
        evaluate(open_run(supervised.folder, changed))
    for study in (
        evaluate,
        Run.features,
        lambda run: measure_difficulty([run]),
        lambda run: forecast(run, table=table),
    ):
        with pytest.raises(InputError, match="images of 'b' have changed"):
            study(open_run(protonet.folder, changed))
    allowed = evaluate(open_run(supervised.folder, changed, allow_changed_images=True))
    assert [note.kind for note in allowed.notes].count("warning") == 1
    assert evaluate(protonet, SHORT, target=changed).summary.episodes.item() == 8


def test_validation_rows_that_serve_as_the_test_are_not_asked_for_again(tmp_path):
    splits = {name: DATA.splits[name] for name in ("train", "val")}
    run = train(replace(DATA, splits=splits), replace(PLAIN, task="odd"), tmp_path)
    (note,) = (note for note in run.notes if "cannot validate" in note)
    assert "a test/ folder" in note and "val/" not in note


def test_a_bug_in_validation_is_not_made_a_note(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtask.runs.network._validation", lambda *_: np.zeros(2) + np.zeros(3))
    with pytest.raises(ValueError, match="broadcast"):
        train(DATA, PLAIN, tmp_path)


def test_a_run_reopens_as_it_was(supervised):
    opened = open_run(supervised.folder, DATA)
    chex.assert_trees_all_equal(opened.variables, supervised.variables)
    assert (opened.settings, opened.best_step) == (supervised.settings, supervised.best_step)
    assert opened.settings.augmentation == "shift-flip"
    with pytest.raises(ValueError, match="data in memory"):
        evaluate(open_run(supervised.folder))
    with pytest.raises(ValueError, match="The labels of toy are not those"):
        evaluate(open_run(supervised.folder, replace(DATA, labels=DATA.labels[::-1])))


def test_supervised_accuracy_counts_labelled_test_rows(supervised):
    result, rows = evaluate(supervised), np.arange(0, 48, 8)
    row, z = result.summary.iloc[0], stats.norm.ppf(0.975)
    p = np.mean(supervised.logits(rows).argmax(-1) == CLASSES[rows] % 2)
    assert (row.rows, row.accuracy, row.majority_accuracy) == (6, p, 0.5)
    assert row.low == pytest.approx(
        (p + z**2 / 12 - z * np.sqrt(p * (1 - p) / 6 + z**2 / 144)) / (1 + z**2 / 6)
    )
    assert any("6 'test' rows without a label" in note for note in result.notes)
    assert any("too high" in note for note in evaluate(supervised, EvaluationSettings("train")).notes)


def test_unlabelled_and_test_rows_do_not_affect_training(tmp_path):
    labels = DATA.labels.copy()
    labels[2::8, 0] = -1
    pixels = toy.examples().images.copy()
    pixels[np.arange(48) % 8 < 3] = 0
    settings, cpus = replace(PLAIN, task="odd"), jax.devices("cpu")  # A GPU's sums vary in order.
    first, second = (
        train(replace(DATA, labels=labels, images=images), settings, tmp_path / name, devices=cpus)
        for name, images in (("first", DATA.images), ("second", ImageArrays(pixels)))
    )
    chex.assert_trees_all_equal(first.variables, second.variables)
    assert "6 training rows have no label and are left out." in first.notes


def test_tasks_of_one_shape_share_their_programs(supervised, tmp_path, caplog):
    with jax.log_compiles():
        run = train(DATA, replace(PLAIN, task="high", seed=1, epochs=2, decay_epochs=1), tmp_path)
    assert "Compiling" not in caplog.text
    assert run.step == 8  # two passes over 30 rows, in batches of 8


def test_episodes_against_nearest_prototypes(protonet):
    result = evaluate(protonet, replace(SHORT, way=2, shot=2))
    features, episodes = protonet.features(), result.episodes
    distances = np.square(
        features[episodes.query][:, :, :, None] - features[episodes.support].mean(2)[:, None, None]
    )
    expected = (distances.sum(-1).argmin(-1) == np.arange(2)[:, None]).mean((1, 2))
    np.testing.assert_allclose(result.details.accuracy, expected)
    row = result.summary.iloc[0]
    assert row.low == pytest.approx(expected.mean() - 2.364624 * expected.std(ddof=1) / np.sqrt(8))
    assert (row.way, row.shot, row.query, set(episodes.classes.ravel())) == (2, 2, 6, {1, 3, 5})


def test_without_validation_classes_the_last_weights_are_kept(protonet):
    assert protonet.best_step == 6
    assert "validation" not in protonet.log
    assert any("keeps its last weights" in note for note in protonet.notes)


def test_validation_uses_the_validation_classes(tmp_path):
    splits = {"base": np.array([0, 2, 4]), "val": np.array([1, 3]), "novel": np.array([5])}
    run = train(replace(DATA, class_splits=splits), replace(FEW, validation_episodes=8), tmp_path)
    row = evaluate(run, replace(SHORT, split="val", way=2)).summary.iloc[0]
    assert row.accuracy == pytest.approx(run.log.validation.max())


def test_another_data_set_as_the_target(protonet):
    result = evaluate(protonet, replace(SHORT, way=2, shot=2), target=replace(DATA, class_splits={}))
    assert set(result.episodes.classes.ravel()) == set(range(6))
    assert "3 of these classes share a name with a training class" in result.notes[-1]


def test_test_rows_of_unseen_classes_are_replaced(tmp_path):
    disjoint = replace(DATA, splits={"train": np.arange(16), "test": np.arange(16, 48)})
    run = train(disjoint, PLAIN, tmp_path)
    assert run.dataset.splits["test"].max() < 16
    assert not np.intersect1d(run.dataset.splits["train"], run.dataset.splits["test"]).size


@pytest.mark.parametrize(
    ("data", "change", "name"),
    [
        (DATA, {"learning_rate": 0.5}, "learning_rate was 0.03 and is now 0.5"),
        (replace(DATA, images=ImageArrays(255 - toy.examples().images)), {}, "the images differ"),
        (replace(DATA, splits={**DATA.splits, "val": DATA.splits["val"][1:]}), {}, "the splits differ"),
    ],
)
def test_changed_settings_or_data_are_refused_by_name(supervised, data, change, name):
    with pytest.raises(ValueError, match=name):
        train(data, replace(PLAIN, task="odd", **change), supervised.folder)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (DATA, replace(FEW, shot=5), r"Class 'a' has 8 images, but an episode needs 10"),
        (DATA, replace(FEW, way=4), "4-way episodes need 4 classes"),
        (replace(DATA, attributes=None), replace(FEW, method="apnet"), "needs the attributes"),
        (replace(DATA, parts=None), replace(FEW, method="apnet", parts=True), "no part locations"),
        (replace(DATA, labels=0 * DATA.labels), PLAIN, "nothing to learn"),
        (DATA, replace(PLAIN, task="od"), "no task 'od'"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, data, settings, message):
    with pytest.raises(ValueError, match=message):
        train(data, settings, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "bad",
    [
        {"method": "proto"},
        {"augmentation": "x"},
        {"steps": 0},
        {"learning_rate": np.nan},
        {"way": 1},
        {"seed": -1},
    ],
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        TrainSettings(**bad)


def test_the_papers_settings():
    assert (TRAN_2019.backbone, TRAN_2019.epochs, TRAN_2019.decay_epochs) == ("resnet18v2", 40, 12)
    assert [hu_2023("apnet", shot=k).beta for k in (1, 5)] == [0.6, 1.0]
    sun = hu_2023("protonet", shot=5, data="sun")
    assert (sun.steps, sun.query, sun.image_size, sun.beta) == (40_000, 15, 84, 0.6)
