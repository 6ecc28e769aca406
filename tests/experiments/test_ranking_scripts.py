import runpy
from pathlib import Path

import numpy as np
import pandas as pd

SCRIPTS = Path(__file__).parents[2] / "experiments"


def test_scores_that_follow_accuracy_have_no_regret(tmp_path, monkeypatch):
    labels = np.arange(160) % 4
    pd.DataFrame({"class": labels}).to_csv(tmp_path / "labels.csv", index=False)
    arguments = ["ranking", tmp_path / "labels.csv", "--out", tmp_path]
    for signal in (2, 0, 8):
        values = np.random.default_rng(0).normal(size=(160, 12)) + signal * np.eye(12)[labels]
        np.save(tmp_path / f"{signal}.npy", values)
        arguments += ["--model", tmp_path / f"{signal}.npy"]
    monkeypatch.setattr("sys.argv", list(map(str, arguments)))
    runpy.run_path(str(SCRIPTS / "ranking.py"), run_name="__main__")
    models, scores = (pd.read_csv(tmp_path / f"target1-{name}.csv") for name in ("models", "scores"))
    assert models["accuracy"][1] < 0.45 < models["accuracy"][0] < models["accuracy"][2] == 1
    assert list(scores["score"]) == ["knn", "logme", "h_score", "transrate"]
    assert (scores["tau"] == 1).all()
    assert (scores["regret"] == 0).all()
