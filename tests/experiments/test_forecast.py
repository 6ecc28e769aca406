import io
from pathlib import Path

import pandas as pd
import pytest

from tests.studies.planted import colours, run_on

SCRIPTS = Path(__file__).parents[2] / "experiments"
TOY = ["planted", "--tasks", "100", "--validation-tasks", "100", "--train-tasks", "50"]


@pytest.fixture
def table(script, monkeypatch):
    monkeypatch.setattr("jaxtask.runs.open_run", lambda folder, data: run_on(colours()))
    return lambda *arguments: pd.read_csv(io.StringIO(script(*arguments)), index_col=1)


def test_the_forecast_nears_the_ceiling_where_attributes_decide(table):
    found = table("forecast", *TOY)
    assert found.index.tolist() == ["forecast", "tad", "closeness", "ceiling"]
    assert found.r["forecast"] > max(found.r["ceiling"] - 0.08, found.r["closeness"], found.r["tad"])
    assert found.hardest["forecast"] < -10 and found.pair_r["forecast"] > 0.85
    assert 0.8 < found.episodes_inside["forecast"] < 1


@pytest.mark.parametrize("mode", ["--halves", "--deals"])
def test_other_splits_of_the_classes_are_forecast_too(table, mode):
    (found,) = table("forecast", *TOY, mode, "2", "--repeats", "3").itertuples()
    assert abs(found.forecast - found.accuracy) < 0.05 and 0.8 < found.episodes_inside < 1


def test_terms_are_compared_on_validation_classes(table):
    found = table("forecast", *TOY, "--terms", "attributes", "map+attributes")
    assert found.error["map+attributes"] < found.error["attributes"] < found.constant_error["attributes"]


def test_intervention(table):
    found = table("uses_of_tad", "intervention", *TOY)
    assert found.index.tolist() == ["tad", "tad", "forecast", "forecast"]
    assert (found.random > found.without).all() and found.gain["forecast"].iloc[1] > 0


def test_calibration(table):
    found = table("uses_of_tad", "calibration", *TOY[:2], "20", "--validation-tasks", "20", *TOY[-2:])
    assert found.index.tolist() == ["none", "matched", "random", "all"]
    assert found.gain.tolist() == pytest.approx((found.accuracy - found.accuracy["none"]).tolist(), abs=2e-4)
