"""Every kind of model serves everywhere, and the cache keeps to its limit."""

import os
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from jaxtask import InputError, fit_head
from jaxtask._core import cache
from jaxtask.data import load, load_images
from jaxtask.report import show
from jaxtask.runs import TrainSettings, extract_features, open_run, train
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.evaluation import evaluate
from jaxtask.studies.prediction import predict
from jaxtask.studies.ranking import RankingSettings, rank_models
from tests.pretrained import write_photos


def colour(pixels):
    return pixels.mean((1, 2))


@dataclass
class Colours:
    calls: int = 0
    identity = "mean colour"

    def encode(self, dataset, rows, errors):
        self.calls += 1
        return colours_of(dataset)[rows]


def colours_of(dataset):
    images = (Image.open(dataset.images.name(row)).resize((8, 8), Image.BILINEAR) for row in dataset.rows())
    return colour(np.stack(list(images)))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return load(write_photos(tmp_path_factory.mktemp("photos"), noise=70))


@pytest.mark.parametrize("kind", ["array", "frame", "file", "function", "encoder"])
def test_any_model_gives_one_answer_in_every_study(kind, photos, tmp_path):
    features = colours_of(photos)
    np.save(tmp_path / "a.npy", features)
    given = {"array": features, "frame": pd.DataFrame(features), "file": tmp_path / "a.npy"}
    model, head = (
        (given | {"function": colour, "encoder": Colours()})[kind],
        fit_head(features, photos.classes),
    )
    np.testing.assert_allclose(extract_features(photos, model, image_size=8).values, features)
    run = train(photos, TrainSettings(backbone=model, freeze=True, image_size=8), tmp_path / "run")
    tables = [
        estimate(photos, EstimateSettings(model, image_size=8)).tasks,
        rank_models(photos, [model], RankingSettings(image_size=8)).models,
        evaluate(open_run(run.folder, photos)).summary,
    ]
    assert [(table.accuracy[0], table["head"][0]) for table in tables] == [(head.accuracy, head.form)] * 3
    new = features if kind in given else photos
    reopened = open_run(run.folder, encoder=None if kind in given else model)
    for rows in (
        run.predict(new),
        reopened.predict(new),
        predict(model, new, support=photos, image_size=8).rows,
    ):
        np.testing.assert_allclose(rows.confidence, head.probabilities(features).max(1), atol=1e-5)
    with pytest.raises(InputError, match=r"features of shape \[rows, 3\]"):
        open_run(run.folder).predict(photos)


def test_a_run_refuses_another_function_than_its_own(photos, tmp_path):
    train(photos, TrainSettings(backbone=colour, freeze=True, image_size=8), tmp_path)
    assert open_run(tmp_path, photos, encoder=colour).takes_images
    with pytest.raises(InputError, match="not those of"):
        open_run(tmp_path, photos, encoder=lambda pixels: colour(pixels) / 255)
    with pytest.raises(InputError, match="encoder=function"):
        open_run(tmp_path).predict(photos)


def test_the_call_that_ends_an_estimate_in_memory_keeps_its_model(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = estimate(photos, EstimateSettings(colour, image_size=8, head="linear"))

    def by_keywords(data, model, out, **settings):
        return train(data, TrainSettings(backbone=model, **settings), out)

    names = {"jaxtask": SimpleNamespace(train=by_keywords), "data": photos, "model": colour}
    run = eval(str(show(result).sections[-2].blocks[-1]), names)
    assert run.heads["class"].accuracy == result.tasks.accuracy[0]


def test_only_an_encoder_with_an_identity_is_cached(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path))
    extract_features(photos, colour, image_size=8)
    assert not cache.entries()
    for model in [Colours()] * 2:
        extract_features(photos, model)
    assert model.calls == 1


@pytest.mark.parametrize(
    ("model", "cause"),
    [(3, "not 3"), (np.zeros((29, 2)), "29 rows"), (np.zeros(30), "not features"), (np.sum, "must return")],
)
def test_what_is_no_model_is_refused(photos, model, cause):
    with pytest.raises(InputError, match=cause):
        extract_features(photos, model, image_size=8)


def test_the_cache_evicts_what_was_used_longest_ago(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path))
    monkeypatch.setenv("JAXTASK_CACHE_GB", "0.00035")
    (mine := tmp_path / "features" / "notes.txt").parent.mkdir()
    mine.write_bytes(bytes(10**6))
    in_use, computed = load_images(photos, size=100).pixels, []

    def use(name):
        def compute(missing):
            computed.append(name)
            yield missing, np.zeros((1, 100_000), np.uint8)

        cache.cached_rows(cache.entry("features", "one encoder"), [name], compute)

    for name in "abcadacb":
        use(name)
    assert computed == list("abcdb") and cache.sizes()["features"] < 350_000
    assert mine.exists() and os.path.exists(in_use.filename)  # noqa: PTH110
    monkeypatch.setenv("JAXTASK_CACHE_GB", "lots")
    with pytest.raises(InputError, match="in gigabytes"):
        use("e")
