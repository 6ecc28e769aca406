import pkgutil
from html.parser import HTMLParser
from importlib import import_module

import pandas as pd
import pytest

from jaxtask import report, studies
from jaxtask._core.errors import InputError
from jaxtask.data import load
from jaxtask.report.results import REPORTS
from jaxtask.runs import TrainSettings, train
from jaxtask.studies.calibration import CalibrationSettings, calibrate
from jaxtask.studies.difficulty import DifficultySettings, measure_difficulty
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from jaxtask.studies.intervention import InterventionSettings, intervene
from jaxtask.studies.labels import measure_hardness
from tests.few_shot import write_birds, write_probe


def tags(text):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(text)
    return found


def test_a_notebook_gets_one_sandboxed_frame_in_which_text_stays_text():
    name = '"></iframe><b>tall'
    shown = report.show(measure_hardness(load({name: [0, 1, 1], "short": [0, 0, 1]})))
    ((tag, frame),) = tags(shown._repr_html_())
    inside = {tag for tag, _ in tags(frame["srcdoc"])}
    assert (tag, frame["sandbox"]) == ("iframe", "") and "table" in inside and not inside & {"a", "b"}
    assert "&lt;b&gt;tall" in frame["srcdoc"] and name in str(shown)


def test_every_result_with_notes_has_a_report():
    modules = [
        import_module(each.name) for each in pkgutil.iter_modules(studies.__path__, "jaxtask.studies.")
    ]
    exported = [getattr(module, name) for module in modules for name in getattr(module, "__all__", ())]
    assert {kind for kind in exported if "notes" in getattr(kind, "_fields", ())} <= REPORTS.keys()
    with pytest.raises(InputError, match="DataFrame has no report"):
        report.show(pd.DataFrame())


def test_a_run_and_its_studies_are_saved(tmp_path):
    write_probe(tmp_path)
    settings = TrainSettings("protonet", tmp_path, 16, way=3, freeze=True)
    run, test = (
        train(write_birds(tmp_path / "birds"), settings, tmp_path / "run"),
        EvaluationSettings(episodes=20),
    )
    assert report.save(run, tmp_path / "report").is_file()
    for result in (
        evaluate(run, test),
        measure_difficulty([run], DifficultySettings(episodes=20, train_tasks=20)),
        intervene(run, InterventionSettings(test, extra=1, train_tasks=20)),
        calibrate(run, CalibrationSettings(test, (0.5,), tuning_episodes=20, train_tasks=20)),
    ):
        page = report.save(result, folder := tmp_path / type(result).__name__)
        pd.testing.assert_frame_equal(
            pd.read_csv(page.with_suffix(".csv")), result.summary, check_dtype=False
        )
        if hasattr(result, "confusion"):
            counts = pd.read_csv(folder / "confusion.csv").eval("right = label == predicted")
            right = counts["count"][counts.right].sum() / counts["count"].sum()
            assert right == pytest.approx(result.summary.accuracy[0])
