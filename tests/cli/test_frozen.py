"""From an estimate to the model that it described, and that model's answers."""

import io
import shlex

import numpy as np
import pandas as pd
import pytest

from jaxtask import fit_head
from jaxtask._core.cache import root
from tests.models.tiny_clip import write_clip
from tests.pretrained import features_of, write_photos

JSON = ("--format", "json")
COLOURS = np.r_[np.zeros(70, int), np.ones(40, int), np.full(10, 2), 3:9]
SIZES = np.arange(126) % 2


def features(seed):
    rng = np.random.default_rng(seed)
    return np.c_[2 * np.eye(9)[COLOURS], 2 * SIZES] + rng.normal(size=(126, 10))


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A long-tailed catalogue with one-row classes and missing labels, and its features."""
    monkeypatch.chdir(tmp_path)
    sizes = np.where(np.arange(126) % 9 == 0, None, np.array(["large", "small"])[SIZES])
    table = pd.DataFrame({"the colour": [f"c{code}" for code in COLOURS], "size": sizes})
    table.to_csv("shop.csv", index=False)
    table.assign(split=np.where(np.arange(126) % 5, "train", "test")).to_csv("split.csv", index=False)
    np.save("old.npy", features(0))
    np.save("new.npy", features(1))
    return table


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("shop.csv", ()),
        ("shop.csv", ("--head", "linear", "--missing", "c8")),
        ("split.csv", ("--split", "all")),
    ],
)
def test_the_command_that_ends_an_estimate_keeps_that_very_model(cli, shop, data, options):
    estimated = pd.DataFrame(cli("estimate", data, "--model", "old.npy", *options, *JSON).rows)
    command = shlex.split(cli("estimate", data, "--model", "old.npy", *options).out.strip().splitlines()[-1])
    assert command[:2] == ["jaxtask", "train"] and cli(*command[1:]).status == 0
    outcome = cli("evaluate", "run", *JSON)
    columns = ["task", "rows", "accuracy", "head"]
    pd.testing.assert_frame_equal(pd.DataFrame(outcome.rows)[columns], estimated[columns])
    assert (
        "cross-validated" in outcome.err
        and "cross-validated" in cli("evaluate", "run", "--out", "report").out
    )


def test_an_estimate_and_its_command_leave_the_test_rows_alone(cli, shop):
    shop[np.arange(126) % 5 > 0].to_csv("train.csv", index=False)
    np.save("train.npy", features(0)[np.arange(126) % 5 > 0])
    alone = cli("estimate", "train.csv", "--model", "train.npy", *JSON).rows
    assert cli("estimate", "split.csv", "--model", "old.npy", *JSON).rows == alone
    command = shlex.split(cli("estimate", "split.csv", "--model", "old.npy").out.strip().splitlines()[-1])
    assert cli(*command[1:]).status == 0
    assert {(row["split"], row["task"]) for row in cli("evaluate", "run", *JSON).rows} == {
        ("test", "the colour"),
        ("test", "size"),
    }


def test_a_run_and_a_support_give_the_head_s_answers_for_every_task(cli, shop):
    tasks = ("--task", "the colour", "--task", "size")
    cli("train", "shop.csv", "--model", "old.npy", "--freeze", *tasks, "--out", "run")
    for given in ("run", "new.npy"), ("old.npy", "new.npy", "--support", "shop.csv", *tasks):
        rows = pd.DataFrame(cli("predict", *given, *JSON).rows)
        assert list(rows) == [
            "file",
            "the colour",
            "the colour_confidence",
            "size",
            "size_confidence",
            "error",
            "novelty",
            "unknown",
        ]
        for task in shop:
            head = fit_head(features(0), shop[task])
            assert rows[task].tolist() == head.predict(features(1)).tolist()
            assert abs(np.mean(rows[task][shop[task].notna()] == shop[task].dropna()) - head.accuracy) < 0.1


def test_rows_that_the_data_sets_aside_are_tested_and_not_fitted(cli, shop):
    cli("train", "split.csv", "--model", "old.npy", "--freeze", "--task", "the colour", "--out", "run")
    (row,), test = cli("evaluate", "run", *JSON).rows, np.arange(126) % 5 == 0
    called = fit_head(features(0)[~test], COLOURS[~test]).predict(features(0)[test])
    assert (row["split"], row["accuracy"]) == ("test", np.mean(called == COLOURS[test]))


def test_a_useless_head_and_a_wild_row_are_warned_of_by_every_command(cli, shop):
    useless = np.ones((126, 2)) + 1e-3 * np.tile([[1], [1], [-1], [-1]], (32, 1))[:126]
    useless[17, 1] = 1e6
    np.save("useless.npy", useless)
    for command in (
        ("estimate", "shop.csv", "--model", "useless.npy"),
        ("rank", "shop.csv", "--model", "useless.npy"),
        ("train", "shop.csv", "--model", "useless.npy", "--freeze", "--out", "run"),
        ("predict", "useless.npy", "useless.npy", "--support", "shop.csv"),
    ):
        said = cli(*command, "--task", "the colour").err
        assert "majority class" in said and "row 17, column 1" in said


def test_a_wild_new_row_is_warned_of(cli, shop):
    cli("train", "shop.csv", "--model", "old.npy", "--freeze", "--head", "linear", "--out", "run")
    np.save("wild.npy", np.where(np.eye(126, 10, -125), -99999, features(1)))
    assert "Do not trust the labels of '125':" in cli("predict", "run", "wild.npy").err
    assert "Do not trust" not in cli("predict", "run", "new.npy").err


def test_options_that_would_do_nothing_are_refused(cli, shop):
    for command, remedy in [
        (("train", "shop.csv", "--head", "kernel", "--out", "run"), "--freeze"),
        (("train", "shop.csv", "--task", "size", "--task", "the colour", "--out", "run"), "--freeze"),
        (("estimate", "shop.csv", "--head", "ridge"), "'linear'"),
        (("embed", "shop.csv", "--out", "features.csv"), "features.npy"),
    ]:
        outcome = cli(*command)
        assert outcome.status == (2 if "ridge" in command else 1) and remedy in outcome.err


def test_embed_writes_a_row_for_each_row_and_predict_keeps_a_table_s_columns(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path / "cache"))
    model, files = write_clip(tmp_path / "clip"), sorted(write_photos(tmp_path / "photos").glob("*/*"))[::-1]
    expected, ids = features_of(model, files).copy(), [f"{row:03}" for row in range(30)]
    table = pd.DataFrame({"id": ids, "photo": files, "label": [file.parent.name for file in files]})
    table.to_csv("photos.csv", index=False)
    files[4].write_text("<html>")
    assert "--skip-unreadable" in cli("embed", "photos.csv", "--model", model, "--out", "f.npy").err
    assert not list(tmp_path.glob("*.npy"))
    cli("embed", "photos.csv", "--model", model, "--out", "f.npy", "--skip-unreadable")
    expected[4] = np.nan
    np.testing.assert_allclose(np.load("f.npy"), expected, atol=1e-4)
    direct, by_file = (
        cli("estimate", "photos.csv", "--model", m, "--skip-unreadable", *JSON) for m in (model, "f.npy")
    )
    assert direct.rows == by_file.rows and direct.rows[0]["rows"] == 29
    listed = cli("embed", "photos/green", "--model", model, "--out", "green.npy", *JSON).rows
    assert [row["file"] for row in listed] == list(map(str, files[19:9:-1]))

    cli("train", "photos.csv", "--model", model, "--freeze", "--skip-unreadable", "--out", "run")
    rows = pd.read_csv(io.StringIO(cli("predict", "run", "photos.csv", "--format", "csv").out), dtype=str)
    assert list(rows) == ["file", "label", "confidence", "error", "novelty", "unknown", "id", "label_given"]
    assert rows.id.tolist() == ids and rows.label_given.tolist() == table.label.tolist()
    assert cli("evaluate", "run", *JSON).rows[0]["accuracy"] == direct.rows[0]["accuracy"]
    assert not (root() / "images").exists()
    files[5].write_bytes(files[6].read_bytes())
    assert "have changed" in cli("evaluate", "run").err
