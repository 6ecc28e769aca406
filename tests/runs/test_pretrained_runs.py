import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import jaxtask
from jaxtask._core.errors import InputError
from jaxtask.data import load
from jaxtask.models import load_encoder
from jaxtask.runs import TrainSettings, extract_features, open_run, train
from jaxtask.runs.backbone import open_backbone
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from jaxtask.studies.forecast import ForecastSettings, forecast
from jaxtask.studies.sweep import SweepSettings, sweep
from jaxtask.studies.transfer import TransferSettings, measure_transfer
from jaxtask.training import Model
from tests.few_shot import write_birds, write_probe
from tests.models.tiny_clip import write_clip
from tests.pretrained import features_of, unit, write_photos


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), noise=70)


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    return write_birds(tmp_path_factory.mktemp("birds"))


@pytest.fixture
def clip(tmp_path):
    (folder := tmp_path / "clip").mkdir()
    write_clip(folder)
    return folder


@pytest.fixture
def resnet(tmp_path):
    (folder := tmp_path / "resnet").mkdir()
    write_probe(folder)
    return folder


def files(photos):
    return sorted(photos.glob("*/*"))


def as_matrix(confusion):
    return (
        confusion.pivot(index="label", columns="predicted", values="count")
        .reindex(columns=sorted(set(confusion.label)))
        .fillna(0)
    )


@pytest.mark.parametrize("size", [None, 8])
def test_a_frozen_classifier_is_the_head_and_outlives_its_model(size, photos, clip, tmp_path, monkeypatch):
    features, labels = features_of(clip, files(photos), size), np.arange(30) // 10
    settings = TrainSettings(backbone=clip, freeze=True, image_size=size, split="train")
    first = train(photos, settings, tmp_path / "run")
    shutil.rmtree(clip)
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path / "cache"))
    rows, test = (first.dataset.splits[name] for name in ("train", "test"))
    logits = jaxtask.fit_head(features[rows], labels[rows]).logits(features)
    again = [train(photos, each, tmp_path / "run") for each in (settings, first.settings)]
    for run in (open_run(tmp_path / "run"), *again):
        assert run.step == 0
        np.testing.assert_allclose(run.logits(), logits, atol=0.02)
    result = evaluate(run)
    expected = confusion_matrix(labels[test], logits[test].argmax(1))
    np.testing.assert_array_equal(as_matrix(result.confusion), expected)
    np.testing.assert_allclose(
        extract_features(load(photos), run, rows=test).values, features[test], atol=1e-4
    )


def test_features_that_were_extracted_are_not_computed_again(photos, clip, tmp_path, monkeypatch):
    extract_features(load(photos), clip)
    monkeypatch.setattr(Model, "embed_batches", None)
    train(photos, TrainSettings(backbone=clip, freeze=True), tmp_path / "run")


@pytest.mark.parametrize("model", ["clip", "resnet"])
def test_fine_tuning_starts_from_the_weights_and_resumes_without_them(model, photos, tmp_path, request):
    source = request.getfixturevalue(model)
    published, rate = load_encoder(source).variables, 1e-4 if model == "clip" else 1e-5
    settings = replace(TrainSettings(image_size=16, steps=4, batch_size=4), backbone=source)
    whole = train(photos, settings, tmp_path / "whole")
    train(photos, replace(settings, steps=2), tmp_path / "parts")
    moved = jax.tree.map(
        lambda a, b: np.abs(a - b).max(),
        {name: whole.variables[name]["backbone"] for name in published},
        published,
    )
    assert whole.settings.learning_rate == rate and rate < max(jax.tree.leaves(moved)) < 5 * rate
    shutil.rmtree(source)
    train(photos, settings, tmp_path / "parts")
    np.testing.assert_allclose(open_run(tmp_path / "parts").logits(), whole.logits(), atol=1e-4)
    based = train(photos, TrainSettings(backbone=whole.folder, freeze=True), tmp_path / "based")
    np.testing.assert_allclose(based.features(), whole.features(), atol=1e-4)
    with pytest.raises(InputError, match="no model folder"):
        train(photos, settings, tmp_path / "new")


@pytest.mark.parametrize("freeze", [True, False])
def test_changed_weights_are_not_mixed_in(freeze, photos, clip, tmp_path):
    settings = TrainSettings(backbone=clip, freeze=freeze, image_size=16, steps=2, batch_size=4)
    before = train(photos, settings, tmp_path / "run").logits()
    write_clip(clip, seed=1)
    with pytest.raises(InputError, match="the weights differ"):
        train(photos, replace(settings, steps=4), tmp_path / "run")
    np.testing.assert_array_equal(open_run(tmp_path / "run").logits(), before)


def test_a_size_or_rate_that_is_given_holds_even_if_it_is_the_usual_one(photos, clip):
    unset = replace(TrainSettings(), backbone=clip)
    given = replace(unset, image_size=32, learning_rate=1e-3)
    found = [open_backbone(load(photos), settings, []).settings for settings in (unset, given)]
    assert [(each.image_size, each.learning_rate) for each in found] == [(16, 1e-4), (32, 1e-3)]
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        open_backbone(load(photos), TrainSettings(backbone="resnet18x"), [])


def test_a_damaged_copy_of_the_backbone_is_found(photos, clip, tmp_path):
    kept = (
        train(photos, TrainSettings(backbone=clip, freeze=True), tmp_path / "run").folder / "backbone.msgpack"
    )
    content = kept.read_bytes()
    for damaged in (content[:-9], content[:-4] + b"four"):
        kept.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            open_run(tmp_path / "run")


def test_a_frozen_protonet_needs_only_five_images_a_class(clip, tmp_path):
    photos = write_photos(tmp_path / "five", (5, 5, 5), noise=70)
    run = train(photos, TrainSettings("protonet", clip, freeze=True, shot=2), tmp_path / "run")
    result = evaluate(open_run(run.folder), EvaluationSettings(episodes=20))
    features, (classes, support, query) = unit(features_of(clip, files(photos))), result.episodes
    gaps = np.square(features[query][:, :, :, None] - features[support].mean(2)[:, None, None]).sum(-1)
    called = np.take_along_axis(classes, gaps.argmin(-1).reshape(20, -1), 1)
    expected = confusion_matrix(classes.repeat(3), called.ravel())
    np.testing.assert_array_equal(as_matrix(result.confusion), expected)
    assert result.summary.accuracy[0] == pytest.approx(expected.trace() / 180)
    assert not any(note.kind == "warning" for note in result.notes)


def test_a_file_of_features_stands_in_for_a_model(tmp_path):
    labels = np.arange(60) % 3
    features = np.eye(3)[labels] + np.random.default_rng(0).normal(0, 0.1, (60, 3))
    np.save(file := tmp_path / "text.npy", features)
    data, settings = load({"class": np.array(["x", "y", "z"])[labels]}), TrainSettings(backbone=file)
    with pytest.raises(InputError, match="--freeze"):
        train(data, settings, tmp_path / "run")
    train(data, replace(settings, freeze=True), tmp_path / "run")
    few = train(data, replace(settings, freeze=True, method="protonet"), tmp_path / "few")
    file.unlink()
    run = open_run(tmp_path / "run", data)
    assert evaluate(run).summary.accuracy[0] == evaluate(few).summary.accuracy[0] == 1
    np.save(file, [[0, 0, 1], [np.nan, 0, 0], [1, 0, 0]])
    for each in (run, few):
        assert each.predict(file).label.fillna("").tolist() == ["z", "", "x"]
    with pytest.raises(InputError, match="features"):
        run.predict(tmp_path)
    with pytest.raises(InputError, match="features"):
        evaluate(few, target=data.subset(np.arange(30)))


@pytest.mark.parametrize("method", ["apnet", "baseline++"])
def test_other_heads_train_on_the_features(method, birds, resnet, tmp_path):
    settings = TrainSettings(method, resnet, 16, steps=2, way=3, freeze=True, validation_episodes=2)
    short = train(birds, settings, tmp_path / "run").variables["params"]
    run = train(birds, replace(settings, steps=4), tmp_path / "run")
    assert short and "backbone" not in short and run.log.step.tolist() == [4]
    assert evaluate(open_run(run.folder), EvaluationSettings(episodes=4)).confusion["count"].sum() > 0


@pytest.mark.parametrize(
    "given", [{"method": "maml"}, {"method": "relationnet"}, {"method": "apnet", "parts": True}]
)
def test_methods_that_need_the_network_are_not_frozen(given):
    with pytest.raises(InputError, match="frozen backbone: it"):
        TrainSettings(freeze=True, **given)


def test_a_forecast_is_the_same_from_a_model_and_from_its_features(birds, resnet, tmp_path):
    np.save(tmp_path / "features.npy", extract_features(load(birds), resnet, image_size=16).values)
    found = [
        forecast(
            train(
                birds,
                TrainSettings("protonet", model, 16, way=3, freeze=True),
                tmp_path / f"{model.stem}-run",
            ),
            ForecastSettings(validation_tasks=20),
        ).tasks
        for model in (resnet, tmp_path / "features.npy")
    ]
    np.testing.assert_allclose(found[0].accuracy, found[1].accuracy, atol=1e-3)


def test_sweep_and_transfer_take_pretrained_backbones(photos, clip, resnet, tmp_path):
    varied = SweepSettings(TrainSettings(freeze=True, image_size=16), {"backbone": [str(clip), str(resnet)]})
    result = sweep(photos, varied, tmp_path / "sweep")
    assert result.runs.accuracy.tolist() == [
        evaluate(open_run(f)).summary.accuracy[0] for f in result.runs.folder
    ]
    data = load(photos, attributes={"class": ["blue", "green", "red"], "warm": [0, 0, 1], "leaf": [0, 1, 0]})
    settings = TransferSettings(TrainSettings(backbone=clip, freeze=True), ["class"], ["warm"])
    first = measure_transfer(data, settings, tmp_path / "transfer")
    shutil.rmtree(clip)
    more = measure_transfer(data, replace(settings, targets=["warm", "leaf"]), tmp_path / "transfer")
    assert len(more.pairs) == 2 and more.pairs.test_error[0] == first.pairs.test_error[0]
