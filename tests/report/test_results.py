import json
import pkgutil
import subprocess
import sys
from html.parser import HTMLParser
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

from jaxtask import report, studies
from jaxtask._core.errors import InputError
from jaxtask.data import load, load_episodes
from jaxtask.report.ranking import ranking_report
from jaxtask.studies.labels import measure_hardness
from tests.report.results import of_episodes, of_features, of_networks


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    makers = of_features, of_episodes, of_networks
    return {type(each).__name__: each for make in makers for each in make(tmp_path_factory.mktemp("results"))}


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
    assert {kind.__name__ for kind in exported if "notes" in getattr(kind, "_fields", ())} <= {
        *report.REPORTS
    }
    with pytest.raises(InputError, match="DataFrame has no report"):
        report.show(pd.DataFrame())


@pytest.mark.parametrize("kind", sorted(report.REPORTS.keys() - {"Run"}))
def test_a_result_prints_and_displays_as_its_report(results, kind):
    result, shown = results[kind], report.show(results[kind], top=2)
    assert shown.title[:30] in str(result) and repr(result) == repr(report.show(result))
    ((tag, frame),) = tags(result._repr_html_())
    assert tag == "iframe" and "h1" in dict(tags(frame["srcdoc"]))


def test_a_run_has_a_report(results, tmp_path):
    assert "jaxtask predict" in str(report.show(results["Run"]))
    assert report.save(results["Run"], tmp_path).is_file()


def test_top_limits_the_rows_that_are_printed():
    result = measure_hardness(load({f"task {number}": np.arange(60) > number for number in range(30)}))
    assert "Showing 13 of 30" in str(result) and "Showing 5 of 30" in str(report.show(result, top=2))
    with pytest.raises(InputError, match="top must be at least 1"):
        report.show(result, top=0)


def test_the_rankings_of_several_tasks_share_a_report(results):
    both = [results["Ranking"]] * 2
    assert str(report.show(both)) == str(report.show(tuple(both))) == str(ranking_report(*both))
    for others in [], [results["Hardness"]], [*both, results["Hardness"]]:
        with pytest.raises(InputError, match="list has no report"):
            report.show(others)


def test_a_report_imports_no_other_study():
    program = """
import sys
from jaxtask.data import load
from jaxtask.studies.labels import measure_hardness
result, before = measure_hardness(load({"a": [0, 1]})), set(sys.modules)
str(result)
print(*set(sys.modules) - before)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = "jaxtask.studies", "jaxtask.report.estimate", "matplotlib"
    assert not [name for name in loaded if name.startswith(heavy)]


@pytest.mark.parametrize("kind", ["Evaluation", "Difficulty", "Intervention", "Calibration"])
def test_the_saved_table_is_the_summary(results, kind, tmp_path):
    result = results[kind]
    page = report.save(result, tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(page.with_suffix(".csv")), result.summary, check_dtype=False)
    if hasattr(result, "confusion"):
        counts = pd.read_csv(tmp_path / "confusion.csv").eval("right = label == predicted")
        right = counts["count"][counts.right].sum() / counts["count"].sum()
        assert right == pytest.approx(result.summary.accuracy[0])


def test_episodes_are_saved_but_never_over_a_users_file(results, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtask.report.figures.to_png", lambda figure: b"")  # Other tests draw them.
    result, path = results["Difficulty"], tmp_path / "episodes.npz"
    for _ in range(2):
        report.save(result, tmp_path)
    np.testing.assert_equal(tuple(load_episodes(path)), tuple(result.episodes))
    path.write_text("mine")
    with pytest.raises(FileExistsError, match=r"episodes\.npz"):
        report.save(result, tmp_path)
    assert path.read_text() == "mine"


def test_the_episodes_can_be_listed_in_place_of_the_summary(results):
    result = results["Difficulty"]
    listed = json.loads(report.show(result, per_task=True).formatted("json"))
    assert [row["accuracy"] for row in listed] == result.tasks.accuracy.tolist()


def test_a_prediction_states_the_accepted_share_of_each_task_and_of_all(results):
    rows = pd.DataFrame({"file": list("abcde"), "size": "big", "size_confidence": 0.9})
    rows = rows.assign(hue="red", hue_confidence=0.8, error=[None] * 4 + ["cut"], novelty=1.0, unknown=False)
    # The last column came with the input.
    marks = {"size_accepted": 3, "hue_accepted": 2, "accepted": 1, "paper_accepted": 4}
    rows = rows.assign(**{name: np.arange(5) < count for name, count in marks.items()})
    said = " ".join(str(results["Prediction"]._replace(rows=rows)).split())
    assert "size 3 75.0% hue 2 50.0% all together 1 25.0%" in said and "paper" not in said
