import shlex

import pandas as pd
import pytest

from jaxtask import report
from jaxtask.data import Reading
from jaxtask.data.loading import DataSource
from jaxtask.studies.estimate import EstimateSettings, estimate
from tests.report.results import FEATURES, LABELS


@pytest.fixture(scope="module")
def result():
    return estimate(
        {"kind": LABELS, "odd": LABELS % 2}, EstimateSettings(FEATURES, accuracy=0.8, curve=False)
    )


def advice(result):
    return report.show(result).sections[-2].blocks[-1]


def test_acceptance_is_stated_for_each_task_and_for_all_together(result):
    tasks = result.tasks.assign(task=["a", "b"], accepted_share=[0.9, 0.5], rows_needed=float("nan"))
    together = pd.DataFrame({"accepted_share": [0.0], "rows_needed": [1200.0]})
    said = " ".join(str(result._replace(tasks=tasks, together=together)).split())
    assert "must be right together, 0% of rows" in said
    assert "a 90.0% - b 50.0% - all together 0.0% 1,200" in said


def test_the_advised_command_repeats_how_the_data_was_read(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    reading = Reading(missing=(), tags=("x", "y"), header=False, columns=("a", "b, c"))
    named = result._replace(
        model="f.npy",
        tasks=result.tasks.assign(task=["a", "b, c"]),
        settings=EstimateSettings("f.npy", split="all", max_rows=50, keep_copies=True),
        source=DataSource("my shop.csv", class_column="a", reading=reading),
        together=None,
    )
    assert shlex.split(advice(named)) == shlex.split(
        """jaxtask train 'my shop.csv' --missing '' --tags x --tags y --no-header --columns 'a,"b, c"'
        --class-column a --model f.npy --freeze --task a --task 'b, c' --split all --keep-copies
        --out run-2"""
    )


@pytest.mark.parametrize(("model", "shown"), [(FEATURES, "model"), ("f.npy", "'f.npy'")])
def test_the_advice_for_data_in_memory_is_a_call(result, model, shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one = result._replace(tasks=result.tasks[result.tasks.task == "odd"], model="f.npy", together=None)
    call = advice(one._replace(settings=EstimateSettings(model, split="train")))
    assert call == f"jaxtask.train(data, model={shown}, freeze=True, task=['odd'], split='train', out='run')"
