import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import jaxtask
from jaxtask import InputError
from jaxtask.data import load
from jaxtask.report.markup import Best, to_latex, to_markdown
from jaxtask.runs import TrainSettings, open_run
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from jaxtask.studies.sweep import SweepSettings, plan_of

CLASSES = np.arange(320) % 8
FEATURES = np.random.default_rng(0).normal(size=(320, 8)) + 1.5 * np.eye(8)[CLASSES]
DATA = load({"class": CLASSES})
FROZEN = {"freeze": True, "model": FEATURES, "way": 3, "episodes": 12}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder, vary = tmp_path_factory.mktemp("sweep"), ["method=simpleshot,bdcspn", "test-shot=1,2"]
    return folder, jaxtask.sweep(DATA, vary=vary, out=folder, **FROZEN)


def test_each_run_is_trained_once_and_meets_the_episodes_of_evaluate(swept):
    folder, result = swept
    assert len([*(folder / "runs").iterdir()]) == 2 and result.varied == ("method", "test_shot", "unbalanced")
    saved = pd.read_csv(folder / "sweep-episodes.csv").set_index([*result.varied]).sort_index().accuracy
    assert len(result.runs) == 8
    for row in result.runs.itertuples():
        test = EvaluationSettings(episodes=12, shot=row.test_shot, unbalanced=row.unbalanced)
        expected = evaluate(open_run(row.folder, DATA), test).details.accuracy
        np.testing.assert_allclose(saved[row.method, row.test_shot, row.unbalanced], expected)
        assert row.accuracy == pytest.approx(expected.mean())


def test_methods_that_are_not_trained_are_paired_by_episode_within_each_test(swept):
    episodes, pairs = swept[1].episodes, swept[1].differences
    assert len(pairs) == 4
    for pair in pairs.itertuples():
        own = episodes[(episodes.test_shot == pair.test_shot) & (episodes.unbalanced == pair.unbalanced)]
        leads = np.subtract(*(each.to_numpy() for _, each in own.groupby("method").accuracy))
        reach = stats.t.ppf(1 - 0.025 / 4, 11) * np.hypot(stats.sem(leads), 2**0.5 / (12 * 45))
        assert (pair.difference, pair.difference_high) == pytest.approx(abs(leads.mean()) + np.r_[0, reach])


def test_it_reopens_from_a_moved_folder_without_its_runs(swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "moved", ignore=shutil.ignore_patterns("runs"))
    again = jaxtask.open_sweep(folder)
    assert again.summary.equals(swept[1].summary) and again.episodes.equals(swept[1].episodes)
    assert str(jaxtask.sweep(folder)) == str(swept[1])
    (folder / "sweep-results.json").write_text('{"format_version": 1}')
    for place, message in (folder, "damaged"), (tmp_path, "not a finished sweep"):
        with pytest.raises(InputError, match=message):
            jaxtask.open_sweep(place)


def test_the_tables_have_a_column_for_each_test(swept):
    best = swept[1].summary.iloc[0]
    cell = f"{100 * best.accuracy:.1f} ± {100 * (best.high - best.accuracy):.1f}"
    head, _, first, *_ = (swept[0] / "sweep.md").read_text("utf-8").splitlines()
    assert head == "| method | 1-shot balanced | 1-shot unbalanced | 2-shot balanced | 2-shot unbalanced |"
    assert first.startswith(f"| {best.method} | **{cell}** |")
    assert rf"{best.method} & \textbf{{{100 * best.accuracy:.1f}" in (swept[0] / "sweep.tex").read_text()


def test_only_the_kind_that_is_named_is_tested_and_an_impossible_test_fails_alone(tmp_path):
    result = jaxtask.sweep(
        DATA, vary="test-shot=1,40", method="bdcspn", unbalanced=False, out=tmp_path, **FROZEN
    )
    assert result.varied == ("test_shot",) and result.runs.error.isna().tolist() == [True, False]
    assert "| failed |" in (tmp_path / "sweep.md").read_text("utf-8")
    with pytest.raises(InputError, match="few-shot --method"):
        jaxtask.sweep(DATA, vary="test-shot=1,2", out=tmp_path, **FROZEN)


def test_names_stay_text():
    name = r"[a](b) <i>*c*_|`d` &amp; ~~$e$~~ \input{f}%#^"
    rows = pd.DataFrame({name: [name, "line\nbreak"], "x": [Best("1"), "2"]}, dtype=object)
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(to_markdown(rows, 1, name))
    cells = [[(x.type, x.content) for x in token.children] for token in tokens if token.type == "inline"]
    assert cells[0] == cells[2] == cells[-1] == [("text", name)] and len(cells) == 7
    escaped = (
        r"{[}a{]}(b) \textless{}i\textgreater{}{*}c{*}\_\textbar{}`d` \&amp; "
        + r"\textasciitilde{}" * 2
        + r"\$e\$"
        + r"\textasciitilde{}" * 2
        + r" \textbackslash{}input\{f\}\%\#\textasciicircum{}"
    )
    assert to_latex(rows, 1, name).count(escaped) == 3


def test_models_in_memory_have_the_same_names_in_every_process():
    def names(*models):
        return [*plan_of(SweepSettings(TrainSettings(freeze=True), {"backbone": models}))]

    first = names(FEATURES, -FEATURES, np.mean)
    assert first == names(np.mean, -FEATURES, FEATURES.copy())[::-1] and len(first) == 3
    assert first[2] == "backbone=<mean>, seed=0" and not any("0x" in name for name in first)


def test_shared_duplicates_are_noted_once(tmp_path):
    splits = {"train": np.arange(200), "test": np.arange(200, 320)}
    features = np.r_[FEATURES[:300], FEATURES[4:24]]
    vary = {"model": [features, features[:, :5]]}
    result = jaxtask.sweep(replace(DATA, splits=splits), vary=vary, freeze=True, out=tmp_path)
    assert result.runs.accuracy.nunique() == 2
    assert [note.kind for note in result.notes if "share duplicates: 20 of 120" in note] == ["warning"]
