"""Fine-tuning a tiny CLIP: its calibration, its checks, and its estimate."""

import shlex

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

import jaxtask
from jaxtask.studies.estimate import _tuning
from tests.models.tiny_clip import write_clip
from tests.pretrained import write_photos


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), sizes=(40, 40, 40))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip"))


def test_confidence_and_checks_come_from_images_that_did_not_tune_it(photos, clip, tmp_path):
    jaxtask.train(photos, model=clip, steps=2, batch_size=16, out=tmp_path)
    run, files = jaxtask.open_run(tmp_path), np.array(sorted(photos.glob("*/*")))
    learned, rows = run.dataset.splits["train"], run.dataset.splits["test"]
    found, logits = run.predict([*files[rows]]), run.logits(rows)
    assert run.classifier.trust.measured == len(rows) == 24 and found.unknown.sum() <= 1
    np.testing.assert_allclose(found.confidence, softmax(run.held_out["slope"] * logits, 1).max(1), atol=1e-3)
    assert (found.label == np.array(run.class_names)[logits.argmax(1)]).all()
    assert found.novelty.median() == pytest.approx(1, abs=0.02)
    assert run.classifier.trust.distances(run.features(learned))[:, 0].max() < 0.02
    stripes = np.resize(np.uint8([255, 0, 255, 0, 255, 0]), (16, 16, 3))
    assert run.predict([Image.fromarray(stripes)]).unknown[0]


def test_estimate_tunes_images_only_when_asked(photos, clip, monkeypatch):
    monkeypatch.setattr(_tuning, "_BUDGET", 1.1 * _tuning._TO_START)
    floor = jaxtask.estimate(photos, model=clip)
    assert "tuned_accuracy" not in floor.tasks and 0 < floor.minutes_to_tune < 1
    tuned = jaxtask.estimate(photos, model=clip, tune=True)
    row = tuned.tasks.iloc[0]
    assert row.tuned_rows == 24 and row.tuned_low < row.tuned_accuracy > 0.9
    text = str(tuned._replace(tasks=tuned.tasks.assign(tuned_gain=0.1)))
    advised = shlex.split(text[text.index("jaxtask train ") :].splitlines()[0])
    assert "--freeze" not in advised and advised[-6:-2] == ["--steps", "100", "--batch-size", "16"]
