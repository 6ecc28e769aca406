"""Trains runs with whichever jaxtask is imported, and keeps their answers: ``write_runs.py FOLDER``.

``FOLDER/cases.json`` gives each run's data and settings. Only names that every release has are used.
"""

import json
import sys
from pathlib import Path

import numpy as np

import jaxtask
from jaxtask.data import digits
from jaxtask.runs import TrainSettings, open_run, train
from jaxtask.studies.evaluation import EvaluationSettings, evaluate


def data_of(case):
    return digits().subset(range(200)) if case["data"] == "digits" else case["data"]


def answers(run, case):
    found = {"accuracy": evaluate(run, EvaluationSettings(episodes=2)).summary.accuracy.to_numpy()}
    found["features"] = run.features(np.arange(4))
    if not run.settings.few_shot:
        found |= {"logits": run.logits(np.arange(4)), "test": run.dataset.splits["test"]}
    if "new" in case:
        rows = run.predict(case["new"])
        found |= {"label": rows.label.to_numpy(str), "confidence": rows.confidence.to_numpy()}
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if not Path(jaxtask.__file__).is_relative_to(folder):
        sys.exit(f"{jaxtask.__file__} is not the release in {folder}.")
    for name, case in json.loads((folder / "cases.json").read_text()).items():
        train(data_of(case), TrainSettings(**case["settings"]), folder / name)
        np.savez(folder / f"{name}.npz", **answers(open_run(folder / name, data_of(case)), case))
