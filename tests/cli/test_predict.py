import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from jaxtask import fit_head
from jaxtask.data import load
from jaxtask.runs import TrainSettings, train
from jaxtask.training import Model
from tests.few_shot import write_probe
from tests.models.tiny_clip import write_clip
from tests.pretrained import COLOURS, features_of, unit, write_photos

NAMES = np.array(list(COLOURS))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A model, a run whose data is gone, and new photographs."""
    root = tmp_path_factory.mktemp("predict")
    (root / "clip").mkdir()
    write_clip(root / "clip")
    train(write_photos(root / "gone"), TrainSettings(backbone=root / "clip", freeze=True), root / "run")
    np.save(root / "gone.npy", features_of(root / "clip", sorted(root.glob("gone/*/*"))))
    shutil.rmtree(root / "gone")
    write_photos(root / "new", (3, 3, 3), seed=1, noise=60)
    return root


def test_folders_files_and_tables_get_the_same_labels(cli, root, tmp_path):
    files = sorted((root / "new").glob("*/*"))
    head = fit_head(np.load(root / "gone.npy"), np.arange(30) // 10)
    chances = head.probabilities(features_of(root / "clip", files))
    pd.DataFrame({"photo": files}).to_csv(tmp_path / "list.csv", index=False)
    for given in ([root / "new"], files, [tmp_path / "list.csv"], sorted((root / "new").iterdir())):
        rows = pd.DataFrame(cli("predict", root / "run", *given, "--format", "json").rows)
        assert list(rows) == ["file", "label", "confidence", "error", "novelty", "unknown"]
        assert rows.file.tolist() == list(map(str, files))
        assert rows.label.tolist() == NAMES[chances.argmax(1)].tolist()
        np.testing.assert_allclose(rows.confidence, chances.max(1), atol=1e-3)


def test_an_unreadable_file_gets_a_row(cli, root, tmp_path):
    inbox = shutil.copytree(root / "new" / "red", tmp_path / "inbox")
    (inbox / "00 [b].jpg").write_text("<html>")
    (inbox / "phone.cr2").touch()
    outcome = cli("predict", root / "run", inbox, tmp_path / "lost.png", "--out", tmp_path / "out")
    rows = pd.read_csv(tmp_path / "out" / "predictions.csv")
    assert rows.error.notna().tolist() == rows.label.isna().tolist() == [True, False, False, False, True]
    assert outcome.status == 0 and "warning: 2 of 5" in outcome.err and "phone.cr2" in outcome.err
    assert (
        cli("predict", root / "run", inbox / "00 [b].jpg", "--format", "json").rows[0]["confidence"] is None
    )


def test_an_encoder_embeds_each_image_only_once(cli, root, tmp_path, monkeypatch):
    support, embed, counts = write_photos(tmp_path / "support", (2, 2, 3), noise=61), Model.embed_batches, []
    monkeypatch.setattr(Model, "embed_batches", lambda *given: counts.append(given[1]) or embed(*given))
    images = sorted((root / "new").glob("*/*"))[:2]  # A single one is served without the cache.
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path / "cache"))
    first, again = (cli("predict", root / "clip", *images, "--support", support) for _ in range(2))
    assert counts == [7, 2] and first.out == again.out


@pytest.mark.parametrize("shot", [1, 4])
def test_an_encoder_or_a_frozen_protonet_labels_by_prototypes(shot, cli, root, tmp_path):
    support = write_photos(tmp_path / "support", (shot,) * 3, noise=60)
    known, new = (unit(features_of(root / "clip", sorted(f.glob("*/*")))) for f in (support, root / "new"))
    nearest = np.square(new[:, None] - known.reshape(3, shot, -1).mean(1)).sum(-1).argmin(1)
    cli(
        "train",
        support,
        "--model",
        root / "clip",
        "--freeze",
        "--method",
        "protonet",
        "--out",
        tmp_path / "few",
    )
    given = [
        (model, "--support", support, "--head", "prototypes")
        for model in (root / "clip", root / "run", tmp_path / "few")
    ]
    outcomes = [
        cli("predict", *each, root / "new", "--format", "json") for each in (*given, [tmp_path / "few"])
    ]
    for outcome in outcomes:
        assert [row["label"] for row in outcome.rows] == NAMES[nearest].tolist()
        assert outcome.rows[0]["confidence"] == pytest.approx(outcomes[0].rows[0]["confidence"], abs=1e-3)
        assert ("only ranks" in outcome.err) == (shot == 1)


def test_a_trained_protonet_takes_classes_of_any_size(cli, root, tmp_path):
    data = load(write_photos(tmp_path / "data"))
    data = replace(data, class_splits={"base": np.arange(2), "novel": np.array([2])})
    write_probe(tmp_path)
    run = train(data, TrainSettings("protonet", tmp_path, 16, way=2, query=1, steps=1), tmp_path / "run")
    support = load(write_photos(tmp_path / "support", (1, 2, 5), noise=60))
    known, new = run.features(None, support), run.features(None, load(root / "new"))
    means = np.stack([known[support.classes == label].mean(0) for label in range(3)])
    expected = NAMES[np.square(new[:, None] - means).sum(-1).argmin(1)]
    assert run.predict(root / "new", support=support).label.tolist() == expected.tolist()
    assert "--support" in cli("predict", run.folder, root / "new").err


def test_mistakes_are_explained(cli, root, tmp_path):
    (tmp_path / "labels.csv").write_text("a,b\n1,2\n")
    for arguments, remedy in [
        ((root / "clip", root / "new"), "--support"),
        ((root / "run", tmp_path / "nowhere"), "does not exist"),
        ((root / "run", tmp_path), "no images"),
        ((root / "run", tmp_path / "labels.csv"), "no column of image paths"),
        ((root / "run", root / "new", "--image-size", 64), "--image-size"),
    ]:
        outcome = cli("predict", *arguments)
        assert outcome.status == 1 and remedy in outcome.err
