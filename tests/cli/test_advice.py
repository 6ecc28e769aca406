"""A message's advice is followed, and must help."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.pretrained import write_photos

JSON = ("--format", "json")
MODEL = ("--model", "untrained:conv4", "--image-size", "16")


@pytest.fixture(autouse=True)
def catalogue(tmp_path, monkeypatch):
    """``styles.csv`` has ids and colours, and ``images/ID.png`` lie beside it."""
    monkeypatch.chdir(tmp_path)
    files = sorted(write_photos(Path("photos")).glob("*/*"))
    Path("images").mkdir()
    for number, file in enumerate(files):
        shutil.copy(file, f"images/{number}.png")
    table = pd.DataFrame({"id": range(30), "colour": [file.parent.name for file in files]})
    table.to_csv("styles.csv", index=False)
    return table


def advised(outcome, option):
    return shlex.split(re.search(rf"{option} ('[^']+'|\S*\w)", outcome.err)[0])


def test_a_catalogue_is_told_the_pattern_of_its_images(cli):
    refused = cli("estimate", "styles.csv", *MODEL)
    outcome = cli("estimate", "styles.csv", *MODEL, *advised(refused, "--images"), *JSON)
    assert outcome.rows[0]["accuracy"] > 0.9 and "give --images" not in outcome.err


@pytest.mark.parametrize("options", [(), ("--skip-unreadable",)])
def test_if_no_image_is_there_skipping_is_not_advised(cli, options):
    said = cli("estimate", "styles.csv", *MODEL, "--images", "other/{id}.png", *options).err
    assert "--images" in said and "--skip-unreadable" not in said
    assert (
        "--skip-unreadable"
        not in cli(
            "train", "styles.csv", "--images", "other/{id}.png", "--task", "colour", "--out", "run"
        ).err
    )


def test_all_missing_images_are_counted_not_just_those_that_a_sample_met(cli, catalogue):
    pd.concat([catalogue, pd.DataFrame({"id": range(30, 500), "colour": "red"})]).to_csv(
        "styles.csv", index=False
    )
    command = ["estimate", "styles.csv", *MODEL, "--images", "images/{id}.png", "--max-rows", "12", *JSON]
    assert "--skip-unreadable" in cli(*command).err
    outcome = cli(*command, "--skip-unreadable")
    assert (
        outcome.rows[0]["rows"] == 12 and "470 of 500 rows" in outcome.err and "12 of the 30" in outcome.err
    )


def test_a_command_that_cannot_skip_does_not_advise_it(cli):
    assert (
        cli(
            "train", "photos", "--model", *MODEL[1:], "--freeze", "--method", "protonet", "--out", "run"
        ).status
        == 0
    )
    shutil.copytree("photos", "target")
    for file in Path("target/red").iterdir():
        file.write_bytes(b"")
    said = cli("evaluate", "run", "--test-data", "target", "--episodes", "2").err
    assert "Replace it" in said and "--skip-unreadable" not in said


def test_mistyped_labels_are_named_and_stop_nothing(cli):
    labels = np.array(["kitchen", "garden"] * 200, object)
    np.save("x.npy", (labels == "garden")[:, None] + np.random.default_rng(0).normal(0, 0.5, (400, 8)))
    labels[:3] = "kitchn", "gardne", "kithcen"
    pd.DataFrame({"label": labels}).to_csv("rooms.csv", index=False)
    command = ["estimate", "rooms.csv", "--model", "x.npy", *JSON]
    outcome = cli(*command)
    assert outcome.rows[0]["accuracy"] > 0.95 and "--max-rows" not in outcome.err
    assert "'gardne' for 'garden', 'kitchn' for 'kitchen', 'kithcen' for 'kitchen'" in outcome.err
    trained = cli("train", "rooms.csv", "--model", "x.npy", "--freeze", "--out", "run")
    assert trained.status == 0 and "'kitchn' for 'kitchen'" in trained.err
    assert "--missing" in cli(*command, "--shot", "1").err
    followed = cli(*command, "--shot", "1", "--missing", "kitchn,gardne,kithcen")
    assert followed.rows[0]["classes"] == 2 and "--missing" not in followed.err


def test_a_second_run_is_not_taken_for_images(cli):
    assert cli("train", "photos", "--model", *MODEL[1:], "--freeze", "--out", "run").status == 0
    assert "run is a run" in cli("predict", "run", "run", "images").err


def test_new_rows_have_a_pattern_of_their_own(cli):
    Path("new").mkdir()
    shutil.copy("photos/red/00.png", "new/0.png")
    pd.DataFrame({"id": [0], "shop": ["north"]}).to_csv("new.csv", index=False)
    command = [
        "predict",
        *MODEL[1:],
        "new.csv",
        "--support",
        "styles.csv",
        "--images",
        "images/{id}.png",
        *JSON,
    ]
    assert re.search("warning: .*--new-images", cli(*command).err)
    outcome = cli(*command, "--new-images", "new/{id}.png")
    assert outcome.rows[0]["label"] == "red" and "--new-images" not in outcome.err


def test_a_cache_that_cannot_be_written_costs_only_time(cli, monkeypatch):
    monkeypatch.setenv("JAXTASK_CACHE", "styles.csv/cache")  # Permissions would not stop the superuser.
    trained = cli(
        "train",
        "photos",
        "--image-size",
        "16",
        "--steps",
        "2",
        "--batch-size",
        "8",
        "--augmentation",
        "none",
        "--out",
        "run",
    )
    assert trained.status == 0 and trained.err.count("JAXTASK_CACHE") == 1
    assert cli("evaluate", "run").status == cli("estimate", "photos", *MODEL).status == 0
