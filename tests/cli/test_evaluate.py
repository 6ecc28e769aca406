import numpy as np
import pandas as pd
import pytest

from jaxtask.data import load
from jaxtask.runs import TrainSettings, train
from tests.data import layouts
from tests.few_shot import write_birds, write_probe

FEW = ("--episodes", 40)
JSON = ("--format", "json")


@pytest.fixture(scope="module")
def cub(tmp_path_factory):
    return write_birds(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def runs(cub):
    return [
        train(
            cub,
            TrainSettings("protonet", image_size=16, steps=1, validation_episodes=2, scaled=False, seed=seed),
            folder,
        ).folder
        for seed, folder in enumerate([cub.parent / "first", cub.parent / "<b>$x$"])
    ]


def test_one_run_gives_one_row_or_a_row_for_each_task(cli, runs, cub):
    (row,) = cli("evaluate", runs[0], *FEW, *JSON).rows
    tasks = pd.DataFrame(cli("evaluate", runs[0], *FEW, "--per-task", *JSON).rows)
    assert list(tasks) == ["episode", "accuracy", "tad", "marginal_tad", "classes"]
    assert len(tasks) == 40 and tasks.accuracy.mean() == pytest.approx(row["accuracy"])
    (same,) = cli("distance", cub, "--classes", tasks.classes[0].replace(" | ", ","), *JSON).rows
    assert same["distance"] == pytest.approx(tasks.tad[0], abs=1e-6)
    assert "Are far tasks harder?" in cli("evaluate", runs[0], *FEW).out


def test_several_runs_with_rivals_and_their_saved_episodes(cli, runs, tmp_path):
    write_probe(tmp_path)
    rivals, out = ("--model", tmp_path, "--image-size", 16, "--task2vec-tasks", 0), tmp_path / "out"
    shown = cli("evaluate", *runs, *FEW, "--seed", 3, *rivals, "--out", out)
    assert shown.status == 0, shown.err
    assert all(words in shown.out for words in ("Which is better?", "Tasks share classes", "EMD", "<b>$x$"))
    assert "<b>$x$" not in (out / "evaluation.html").read_text()
    assert {"accuracy-tad.png", "farthest.png", "differences.csv", "times.csv"} <= {
        p.name for p in out.iterdir()
    }
    again = cli("evaluate", runs[1], "--episodes-from", out / "episodes.npz", "--per-task", *JSON).rows
    saved = pd.read_csv(out / "episodes.csv")
    np.testing.assert_allclose([row["accuracy"] for row in again], saved["accuracy_<b>$x$"])
    assert saved["accuracy_<b>$x$"].nunique() > 1


def test_another_data_set_with_class_tables(cli, runs, cub, tmp_path):
    target = layouts.write_mini_imagenet(tmp_path, classes=(2, 2, 7), images=True)
    for name, data in {"ours.csv": cub, "theirs.csv": target}.items():
        names = load(data).class_names
        pd.DataFrame({"class": names, "wet": np.linspace(0, 1, len(names))}).to_csv(
            tmp_path / name, index=False
        )
    tables = ("--attributes", tmp_path / "ours.csv", "--test-attributes", tmp_path / "theirs.csv")
    shown = cli("evaluate", *runs, *FEW, "--test-data", target, *tables)
    assert "2 runs on miniImageNet" in shown.out and "Are far tasks harder?" in shown.out
    assert "'wet'" in shown.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--episodes-from", "episodes.npz", "--way", 3), "Leave out --way"),
        (("--episodes-from", "episodes.npz"), "not a file of episodes"),
        (("--test-attributes", "table.csv"), "of --test-data. Give that too"),
        (("--out", "."), "holds episodes.npz, which jaxtask did not write"),
        (("--task2vec-samples", 0), "at least 1"),
        (("--model", "features.npy"), "must be a pretrained ResNet"),
        (("--way", 8), "need 8 classes"),
    ],
)
def test_mistakes_get_one_message(cli, runs, flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "episodes.npz").write_text("mine")
    outcome = cli("evaluate", runs[0], *flags)
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err
