import importlib
import io
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxtask.data import load
from jaxtask.runs import hu_2023, open_run
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from tests.data import layouts
from tests.few_shot import write_birds, write_probe

SCRIPTS = Path(__file__).parents[2] / "experiments" / "hu2023"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("hu")


@pytest.fixture(scope="module")
def data(root):
    return {
        "CUB": write_birds(root),
        "SUN": layouts.write_sun(root, per_class=6, images=True),
        "miniImageNet": layouts.write_mini_imagenet(root, classes=(14, 5, 5), images=True),
    }


@pytest.fixture
def toy(script, root):
    size = ["--image-size", 16, "--steps", 1, "--episodes", 8, "--shots", 1, "--methods", "protonet"]
    return lambda *arguments: pd.read_csv(io.StringIO(script(*arguments, *size, "--out", root / "runs")))


@pytest.mark.parametrize(
    ("source", "target", "paper"),
    [
        ("CUB", None, 57.12),
        ("SUN", None, 60.20),
        ("miniImageNet", None, 42.53),
        ("miniImageNet", "CUB", 33.91),
    ],
)
def test_accuracy_stands_beside_the_papers(toy, data, root, source, target, paper):
    (row,) = toy("accuracy", data[source], *(["--target", data[target]] if target else [])).itertuples()
    run = open_run(root / "runs" / f"{source}-conv4-1-shot" / "protonet", data[source])
    own = evaluate(run, EvaluationSettings(episodes=8), target=target and load(data[target])).summary
    assert row.paper == paper and row.accuracy == pytest.approx(100 * own.accuracy.item(), abs=1e-3)


def test_table_3_has_resnet_18(toy, data, root, large):
    (row,) = toy("accuracy", data["CUB"], "--backbone", "resnet18").itertuples()
    published = importlib.import_module("hu_published").ACCURACY["CUB", "CUB", "resnet18", 1]["protonet"]
    assert (row.paper, row.paper_interval) == published
    assert open_run(root / "runs/CUB-resnet18-1-shot/protonet", data["CUB"]).features([0]).shape == (1, 512)


def test_figure_2_across_data_sets(toy, data, root):
    for name in ("miniImageNet", "CUB"):
        classes = load(data[name]).class_names
        pd.DataFrame({"class": classes, "wet": np.linspace(0, 1, len(classes))}).to_csv(
            root / f"{name}.csv", index=False
        )
    across = ("distance", data["miniImageNet"], "--target", data["CUB"])
    with pytest.raises(SystemExit):
        toy(*across)
    found = toy(*across, "--attributes", root / "miniImageNet.csv", "--target-attributes", root / "CUB.csv")
    assert found.distance.tolist() == ["tad", "marginal_tad"] and np.isfinite(found.slope).all()
    assert (root / "runs/miniImageNet-conv4-1-shot/distance-on-CUB/accuracy-tad.png").exists()


def test_table_4(toy, data, tmp_path):
    write_probe(tmp_path)
    found = toy("rivals", data["CUB"], "--probe", tmp_path, "--probe-size", 16).set_index("distance")
    assert found.paper.dropna().to_dict() == {
        "marginal_tad": -6.64,
        "fid": -1.78,
        "emd": -1.33,
        "task2vec": -0.3,
    }
    assert len(found) == 6 and np.isfinite(found.change).all() and found.seconds.count() == 5


def test_the_presets(script):
    setup = importlib.import_module("hu_setup")
    for method in setup.METHODS:
        paper, small = (
            setup.training(
                Namespace(preset=p, backbone=None, image_size=None, steps=None), "SUN", method, 5, "resnet18"
            )
            for p in ("paper", "small")
        )
        assert paper == hu_2023(method, shot=5, backbone="resnet18", data="sun")
        assert (small.backbone, small.image_size, small.epochs) == (
            "resnet18",
            32,
            None,
        ) and small.steps <= 2000


def test_the_full_length_runs_stop_in_time_and_go_on(script, data, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "jaxtask.runs.hu_2023", lambda *given, **more: replace(hu_2023(*given, **more), query=5)
    )
    size = ["--image-size", 16, "--steps", 1, "--episodes", 8, "--methods", "protonet", "--out", tmp_path]
    late, done = (
        pd.read_csv(io.StringIO(script("full_length", data["CUB"], *size, "--minutes", n))) for n in (0, 9)
    )
    own = evaluate(tmp_path / "CUB-conv4-1-shot" / "protonet", EvaluationSettings(episodes=8)).summary
    assert late.stopped.tolist() == ["Time ran out."] and (done.steps[0], done.paper[0]) == (1, 57.12)
    assert done.accuracy[0] == pytest.approx(100 * own.accuracy.item(), abs=1e-3)
