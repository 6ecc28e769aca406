"""What each release really wrote opens with the answers that it gave then, and can be continued.

``cases.py`` lists the work, and ``write.py`` tells how the fixtures were made. Never write them again.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from jaxtask import InputError
from jaxtask._core.files import folder_name
from jaxtask.data import load, load_episodes
from jaxtask.report import save, show
from jaxtask.runs import open_run, train
from jaxtask.studies.evaluation import evaluate
from jaxtask.studies.sweep import SweepSettings, open_sweep, sweep
from tests.released import cases
from tests.released.cases import (
    BIRDS,
    FIRST,
    FIXTURES,
    FOURTH,
    OWN_PARTS,
    PLACE,
    RUNS,
    SECOND,
    SWEEPS,
    THIRD,
    TRANSFERS,
)

FOLDER = Path("stored")


def each(work, misread=False):
    """Runs a test for each case whose data is read as its release read it, or else for the others."""
    chosen = [
        pytest.param(release, name, case, id=f"{release}-{name}")
        for release, own in work.items()
        for name, case in own.items()
        if bool(case.differs) == misread
    ]
    return pytest.mark.parametrize(("release", "name", "case"), chosen)


@pytest.fixture
def unpack(tmp_path, monkeypatch, request):
    """Puts a release's inputs and one piece of its work in the working folder, and gives its answers."""

    def unpack(release, name):
        if name == "paper-tran":  # It has a whole ResNet-18.
            request.getfixturevalue("large")
        for archive in ("inputs", name):
            shutil.unpack_archive(FIXTURES / release / f"{archive}.tar.xz", filter="data")
        written_in, here = (folder.as_posix() for folder in (PLACE / release / "work", Path.cwd()))
        return json.loads(Path("answers.json").read_text().replace(written_in, here))

    monkeypatch.chdir(tmp_path)
    with jax.default_matmul_precision("highest"):
        yield unpack


def assert_same(found, expected, tolerance=2e-3, place="answers"):
    """Whatever a release answered is answered alike. There may be more answers now."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in found, f"{place} lack {key}"
            assert_same(found[key], value, tolerance, f"{place}: {key}")
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=place)
    else:
        assert found == expected, place


def reopen(release, case):
    """Later releases' runs find data that has moved with them."""
    code = [part for part in OWN_PARTS.values() if part in case.options.values()]
    return open_run(FOLDER, case.data if release == FIRST else None, code=code)


def assert_opens_whole(run, case, answers):
    assert_same(cases.history(run), answers["history"], tolerance=1e-9)
    assert_same(cases.predictions(run, case), answers["predictions"])
    assert FOLDER.name in str(show(run))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@each(RUNS)
def test_a_run_gives_its_answers_and_its_command_resumes_it(unpack, release, name, case):
    answers = unpack(release, name)
    if release == SECOND and case.data == BIRDS:  # The third release calibrates on a support set differently.
        answers["predictions"].pop("confidence", None)
    models = Path("models").rename("elsewhere")  # A run keeps all that it needs of its model.
    run = reopen(release, case)
    assert_opens_whole(run, case, answers)
    assert_same(cases.measurements(run, case), answers["measurements"])

    models.rename("models")
    if run.step:
        assert_resumes_twice(run, case, answers, recomputes=release == FOURTH)
    elif "backbone" in case.options:  # Otherwise it froze a random Conv4, which is no longer the default.
        assert_is_returned_twice(case, answers)


def assert_resumes_twice(run, case, answers, recomputes):
    """The second time, its model is gone and its record is today's."""
    resumed = train(case.data, case.settings(steps=case.next_steps), FOLDER)
    assert resumed.log.step.iloc[-1] == open_run(FOLDER).step == case.next_steps
    assert_same(resumed.log.loss.iloc[-1], answers["next_loss"])
    assert resumed.settings.recompute_statistics == recomputes

    shutil.rmtree("models")
    resumed = train(case.data, case.settings(steps=case.next_steps + 1), FOLDER)
    reopened = open_run(FOLDER)
    assert resumed.log.step.iloc[-1] == reopened.step == case.next_steps + 1
    assert reopened.class_names == run.class_names
    for split, rows in answers["measurements"].get("splits", {}).items():
        assert reopened.dataset.splits[split].tolist() == rows


def assert_is_returned_twice(case, answers):
    """The second time, its model is gone."""
    first = train(case.data, case.settings(), FOLDER)
    shutil.rmtree("models")
    for run in (first, train(case.data, case.settings(), FOLDER), open_run(FOLDER)):
        assert_opens_whole(run, case, answers)
        assert_same(cases.measurements(run, case), answers["measurements"])


@pytest.mark.parametrize("release", RUNS)
def test_a_run_reports_its_figures_without_its_data(unpack, release):
    stored = unpack(release, "unfinished")["history"]
    shutil.rmtree("birds")
    save(open_run(FOLDER), "report")
    row = pd.read_csv("report/training.csv").iloc[0]
    assert (row.steps, row.best_step) == (99, stored["best_step"])
    assert_same([row.loss, row.validation], [stored["log"][name][0] for name in ("loss", "validation")], 1e-5)


@each(RUNS, misread=True)
def test_a_run_on_misread_data_opens_and_predicts(unpack, release, name, case):
    answers = unpack(release, name)
    assert_opens_whole(reopen(release, case), case, answers)


@each(RUNS, misread=True)
def test_a_run_on_misread_data_is_neither_evaluated_nor_resumed(unpack, release, name, case):
    unpack(release, name)
    before = contents(FOLDER)
    with pytest.raises(InputError, match=r"(?i)train again") as evaluating:
        evaluate(reopen(release, case))
    with pytest.raises(InputError, match=r"(?i)train again") as resuming:
        train(case.data, case.settings() if case.options.get("freeze") else case.settings(steps=6), FOLDER)
    assert evaluating.match(case.differs) and resuming.match(case.differs)
    assert contents(FOLDER) == before


def test_a_sweep_that_an_earlier_release_began_trains_its_new_runs_alike(unpack):
    unpack(THIRD, "supervised")
    shutil.move(FOLDER, Path("sweep", "runs", folder_name("seed=0", 80)))
    case = RUNS[THIRD]["supervised"]
    swept = sweep(case.data, SweepSettings(case.settings(validate=False), {"seed": [0, 1]}), "sweep")
    runs = [open_run(folder) for folder in swept.runs.folder]
    assert [(run.begun_by == "0.3.0", run.settings.recompute_statistics) for run in runs] == [
        (True, False),
        (False, False),
    ]
    assert all(run.settings.validate for run in runs)  # Baseline++'s presets once validated.


@each(SWEEPS)
def test_a_sweep_opens_and_its_command_gives_the_same_tables(unpack, release, name, case):
    answers = unpack(release, name)
    assert_same(cases.sweep_tables(open_sweep(FOLDER)), answers, 1e-9)
    assert_same(cases.sweep_tables(cases.swept(case, FOLDER)), answers)


@each(TRANSFERS)
def test_a_transfer_gives_its_results_and_gains_a_source(unpack, release, name, case):
    answers = unpack(release, name)
    before = contents(FOLDER)
    kept = cases.transfer(case, FOLDER)
    assert_same({"pairs": cases.columns(kept.pairs), "sources": cases.columns(kept.sources)}, answers, 1e-5)
    assert "odd" in str(show(kept))
    assert contents(FOLDER) == before

    more = cases.transfer(case, FOLDER, ["odd", "warm"])
    assert more.sources.source.tolist() == ["odd", "warm"]
    assert_same(cases.columns(more.pairs[more.pairs.source == "odd"]), answers["pairs"], 1e-5)
    assert more.pairs.test_rows.nunique() == 1 and more.pairs.test_error.notna().all()


@each(TRANSFERS, misread=True)
def test_a_transfer_on_misread_data_gains_no_source(unpack, release, name, case):
    unpack(release, name)
    before = contents(FOLDER)
    with pytest.raises(InputError, match=r"(?i)train again") as refusal:
        cases.transfer(case, FOLDER, ["odd", "class"])
    assert refusal.match(case.differs)
    assert contents(FOLDER) == before


@pytest.mark.parametrize("release", RUNS)
def test_episodes_open_and_their_seed_draws_them_again(unpack, release):
    answers = unpack(release, "episodes")
    birds = load(cases.BIRDS)
    for episodes in (load_episodes(FOLDER / "episodes.npz", birds), cases.episodes_of(birds)):
        assert {name: getattr(episodes, name).tolist() for name in answers} == answers
