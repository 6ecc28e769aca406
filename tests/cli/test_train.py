import shutil

import numpy as np
import pytest
from PIL import Image

FLAGS = (
    "--method",
    "protonet",
    "--model",
    "conv4",
    "--image-size",
    16,
    "--shot",
    1,
    "--way",
    2,
    "--query",
    2,
)


@pytest.fixture
def folder(tmp_path):
    """Grey images of a class's own brightness, split as Omniglot is."""
    rng = np.random.default_rng(0)
    for level, name in enumerate(("train/a", "train/b", "test/<c>", "test/d")):
        (tmp_path / "data" / name).mkdir(parents=True)
        for i in range(6):
            pixels = 150 * (level % 2) + rng.integers(0, 60, (16, 16))
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "data" / name / f"{i}.png")
    return tmp_path


def test_train_extend_move_and_evaluate(cli, folder, monkeypatch):
    monkeypatch.chdir(folder)
    train = ("train", "data", *FLAGS, "--precision=bfloat16", "--out", "run")
    assert "jaxtask evaluate" in cli(*train, "--steps", 2).out
    extended = cli(*train, "--steps", 4, "--format", "json")
    assert extended.rows[0]["steps"] == 4
    assert "Resuming from step 2" in extended.err
    refused = cli(*train, "--steps", 4, "--seed", 1)
    assert refused.status == 1
    assert "seed was 0 and is now 1" in refused.err

    monkeypatch.chdir(folder / "run")
    evaluate = ("evaluate", ".", "--episodes", 10, "--format", "json")
    (row,) = cli(*evaluate).rows
    assert 0.9 < row["accuracy"] <= row["high"] <= 1
    assert (row["transductive"], row["uses_parts"], row["split"]) == (False, False, "novel")

    moved = shutil.move(folder / "data", folder / "moved")
    assert "--data" in cli(*evaluate).err
    assert cli(*evaluate, "--data", moved, "--out", folder / "report").rows[0]["accuracy"] == row["accuracy"]
    assert "<c>" not in (folder / "report" / "evaluation.html").read_text()
    again = cli("train", moved, *FLAGS, "--precision=bfloat16", "--out", ".", "--steps", 4)
    assert "Already trained" in again.err
    assert cli(*evaluate).rows[0]["accuracy"] == row["accuracy"]


def test_a_class_table_is_found_again_when_folders_move(cli, folder, monkeypatch):
    project = folder / "project"
    project.mkdir()
    shutil.move(folder / "data", project)
    (project / "traits.csv").write_text("class,bright,odd\na,0,0\nb,1,0\n<c>,0,1\nd,1,1\n")
    train = (
        "train",
        project / "data",
        "--attributes",
        project / "traits.csv",
        *FLAGS,
        "--precision=bfloat16",
        "--steps",
        2,
    )
    assert cli(*train, "--out", project / "run").status == 0

    def accuracy(*arguments):
        return cli("evaluate", *arguments, "--episodes", 10, "--format", "json").rows[0]["accuracy"]

    before, moved = accuracy(project / "run"), project.rename(folder / "moved")
    assert accuracy(moved / "run") == before
    run = (moved / "run").rename(folder / "run")
    assert accuracy(run, "--data", moved / "data") == before
    table = (moved / "traits.csv").rename(folder / "renamed.csv")
    assert "--attributes" in cli("evaluate", run, "--data", moved / "data").err
    assert accuracy(run, "--data", moved / "data", "--attributes", table) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--method", "protnet"), "protonet"),
        (("--steps", 1, "--epochs", 1), "not both"),
        (("--paper", "hu"), "no paper 'hu'"),
        (("--method", "maml", "--task", "class"), "learns the classes"),
        (("--image-size", 8), "16 px or more"),
        (("--hosts", 2), "To join by hand"),
    ],
)
def test_mistakes_get_one_message(cli, folder, flags, message):
    outcome = cli("train", folder / "data", "--out", folder / "run", *flags)
    assert (outcome.status, outcome.out) == (2 if flags[1] in ("protnet", "hu") else 1, "")
    assert message in outcome.err


def test_a_folder_that_is_not_a_run(cli, tmp_path):
    assert "is not a run" in cli("evaluate", tmp_path).err
