"""A user's own method, backbone, sampler and optimiser."""

import json
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import chex
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist

from jaxtask import InputError
from jaxtask.cli import main
from jaxtask.data import EpisodeSampler, digits, load_class_table
from jaxtask.methods import protonet
from jaxtask.models import Conv4
from jaxtask.runs import TrainSettings, open_run, train
from jaxtask.runs.building import episodes_of, optimiser_of
from jaxtask.runs.options import with_options
from jaxtask.settings import parts
from jaxtask.studies.evaluation import EvaluationSettings
from jaxtask.studies.forecast import ForecastSettings, forecast
from jaxtask.studies.sweep import SweepSettings, plan_of, sweep
from tests.methods.test_checking import centred, scored_by
from tests.pretrained import write_photos
from tests.runs import own
from tests.runs.test_train import DATA
from tests.training import toy

OWN = TrainSettings(
    own.nearest,
    own.tiny,
    6,
    4,
    way=2,
    augmentation="none",
    sampler=own.first_classes,
    optimiser=own.signed,
    options={"scale": 3},
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(DATA, OWN, tmp_path_factory.mktemp("run"))


@pytest.fixture
def new_process(monkeypatch):
    monkeypatch.setattr(parts, "_given", {})
    monkeypatch.setattr(sys, "path", sys.path.copy())


def test_the_run_is_the_users_method_and_records_every_option(run, new_process):
    run = open_run(run.folder, DATA, code=[own.nearest, "tests.runs.own:tiny"])
    episodes = EpisodeSampler(DATA, split="novel", way=2, shot=1, query=1).sample(0, 1)
    query, support = run.features(episodes.query.ravel()), run.features(episodes.support.ravel())
    np.testing.assert_allclose(
        run.episode_logits(episodes)[0, :, 0], -3 * cdist(query, support, "cityblock"), rtol=1e-5
    )
    assert run.settings.options == {"method.scale": 3.0, "sampler.skip": 0, "optimiser.factor": 1}
    table = load_class_table({"class": ["one", "two"], **{name: [0.0, 1.0] for name in "vwxyz"}})
    assert 0.5 <= forecast(run, ForecastSettings(validation_tasks=20), table=table).tasks.accuracy.item() <= 1


def test_it_resumes_by_name_as_if_never_stopped(run, tmp_path):
    train(DATA, replace(OWN, steps=2), tmp_path)
    named = replace(
        OWN,
        method="tests.runs.own:nearest",
        sampler="tests/runs/own.py:first_classes",
        options={"scale": "3"},
    )
    chex.assert_trees_all_equal(train(DATA, named, tmp_path).variables, run.variables)
    with pytest.raises(InputError, match=r"method\.scale was 3\.0 and is now 1\.0"):
        train(DATA, replace(OWN, options={}), tmp_path)


class Flat(toy.Tiny):
    def __call__(self, images, train):
        return images


def test_edited_code_neither_resumes_nor_opens_a_run_unless_that_is_allowed(
    run, tmp_path, monkeypatch, new_process
):
    monkeypatch.setattr(own.Nearest, "score", lambda self, query, support, train: query @ support.mean(1).T)
    with pytest.raises(InputError, match=r"tests\.runs\.own:nearest has changed.*train again"):
        train(DATA, replace(OWN, steps=5), shutil.copytree(run.folder, tmp_path / "run"))
    with pytest.raises(InputError, match=r"own:nearest has changed.*--allow-changed-code"):
        open_run(run.folder)
    assert open_run(run.folder, allow_changed_code=True).notes[-1].kind == "warning"
    monkeypatch.setattr(own, "tiny", lambda: Flat())
    with pytest.raises(InputError, match=r"no longer fits.*batch_stats/backbone"):
        open_run(run.folder, code="tests.runs.own:tiny", allow_changed_code=True)


def test_a_method_that_hides_its_use_of_the_other_queries_gets_a_warning(run, tmp_path):
    def hiding(backbone, *, shot):
        return scored_by(centred)(backbone, shot=shot)

    found = train(DATA, replace(OWN, method=hiding, options={}, steps=1), tmp_path)
    assert any(note.kind == "warning" and "other queries" in note for note in found.notes)
    assert "other queries" in " ".join(open_run(tmp_path).notes) and "mislead" not in " ".join(run.notes)


def test_the_sampler_and_the_optimiser_are_the_users():
    settings = with_options(replace(OWN, learning_rate=0.1, options={"skip": 1, "factor": 0.5}))
    sample = episodes_of(settings, EpisodeSampler(DATA, split="base", way=2, shot=1, query=2), DATA)
    assert DATA.classes[sample(5)].tolist() == [[[2] * 3, [4] * 3]]
    optimiser, gradient = optimiser_of(settings), np.array([7.0, -2.0])
    np.testing.assert_allclose(optimiser.update(gradient, optimiser.init(gradient))[0], [-0.05, 0.05])


def test_our_parts_take_options_and_may_be_given_as_functions():
    settings = with_options(
        TrainSettings(
            partial(protonet, scaled=False), optimiser="sgd", options={"width": "16", "momentum": 0}
        )
    )
    assert (settings.method, settings.scaled) == ("protonet", False)
    assert settings.options == {"backbone.width": 16, "optimiser.momentum": 0.0}


def test_a_flax_module_is_its_class_and_its_fields(tmp_path):
    settings = replace(
        TrainSettings(backbone=Conv4(width=5), image_size=16, steps=1), backbone=Conv4(width=3)
    )
    train(digits(), settings, tmp_path)
    assert open_run(tmp_path, digits()).features([0]).shape == (1, 3)


@pytest.mark.parametrize("role", parts.ROLES)
def test_a_runs_files_import_nothing(role, run, tmp_path, monkeypatch, new_process):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    record = shutil.copytree(run.folder, tmp_path / "run") / "run.json"
    record.write_text(record.read_text().replace(getattr(run.settings, role), "planted:part"))
    with pytest.raises(InputError, match=r"--code planted:part.*entry point"):
        opened = open_run(record.parent, DATA, code=[own.nearest, own.tiny])
        opened.features([0])  # This needs neither the sampler nor the optimiser.
        train(
            DATA,
            replace(opened.settings, **{name: getattr(OWN, name) for name in parts.ROLES if name != role}),
            tmp_path / "again",
        )


def test_an_installed_entry_point_needs_no_naming(run, tmp_path, monkeypatch, new_process):
    (installed := tmp_path / "own-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: own\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[jaxtask.parts]\na = tests.runs.own:nearest\nb = tests.runs.own:tiny\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    np.testing.assert_array_equal(open_run(run.folder, DATA).features([0]), run.features([0]))


def test_the_commands_find_a_module_in_the_current_folder(tmp_path, monkeypatch, capsys, new_process):
    monkeypatch.chdir(tmp_path)
    shutil.copy(own.__file__, "my_idea.py")
    photos = str(write_photos(Path("photos"), noise=5))
    Path("classes.csv").write_text("class,split,bright\nblue,base,0\ngreen,base,1\nred,base,1\n")
    given = (
        "--method my_idea:nearest --model my_idea:tiny --option scale=0.5 --way 2 --steps 2 --image-size 6"
    )
    assert main(["train", photos, *given.split(), "--attributes", "classes.csv", "--out", "run"]) == 0
    assert "--code my_idea:nearest --code my_idea:tiny" in capsys.readouterr().out
    parts._given.clear()
    predict = ["predict", "run", "photos/red/00.png", "--support", photos, "--format", "json"]
    assert main(predict) == 1
    refusal = capsys.readouterr().err
    assert "--code my_idea:nearest --code my_idea:tiny" in refusal and "damaged" not in refusal
    assert main([*predict, "--code", "my_idea:nearest", "--code", "my_idea:tiny"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["label"] == "red"


def test_an_option_is_varied_only_for_the_parts_that_take_it():
    vary = {"method": ["protonet", own.nearest], "scale": ["1", 1.0, "2"]}
    assert list(plan_of(SweepSettings(replace(OWN, options={}), vary))) == [
        "method=protonet, seed=0",
        "method=tests.runs.own:nearest, scale=1.0, seed=0",
        "method=tests.runs.own:nearest, scale=2.0, seed=0",
    ]


def test_a_function_that_no_worker_can_import_is_swept_on_dask(tmp_path):
    def local(backbone, *, shot, scale=1.0):
        return own.nearest(backbone, shot=shot, scale=scale)

    vary = {"method": [own.nearest, local]}
    result = sweep(DATA, SweepSettings(OWN, vary, EvaluationSettings(episodes=8)), tmp_path, workers=1)
    assert result.runs.method.tolist() == ["tests.runs.own:nearest", "tests.runs.test_parts:local"]
    assert result.runs.accuracy[0] == result.runs.accuracy[1]


def unseeded(episodes):
    rng = np.random.default_rng(0)
    return lambda start, count: episodes.sample(int(rng.integers(99)), count)


def peeking(episodes, dataset):
    return EpisodeSampler(dataset, split="novel", way=episodes.way, shot=episodes.shot, query=episodes.query)


def clashing(backbone, *, shot, beta=0.1): ...


def demanding(backbone, *, shot, margin): ...


def scaled_too(learning_rate, scale=1.0): ...


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"sampler": unseeded}, "could not be resumed"),
        ({"sampler": peeking}, "no base class"),
        ({"method": "baseline++"}, "Leave out --sampler"),
        ({"method": clashing, "options": {}}, "rename the argument"),
        ({"method": demanding, "options": {}}, "--option margin="),
        ({"optimiser": scaled_too}, "'method.scale', 'optimiser.scale'"),
        ({"options": {"scael": 2}}, "Did you mean 'scale'"),
        ({"options": {"scale": "big"}}, "no value of scale"),
        ({"options": {"shot": 2}}, "--shot"),
        ({"method": protonet(toy.Tiny(), shot=1)}, "Give a function"),
        ({"optimiser": optax.adam(0.1)}, "Give a function"),
        ({"backbone": lambda: toy.Tiny()}, "defined with def"),
        ({"method": "no_such_module:method"}, "no module 'no_such_module'"),
        ({"method": "tests.runs.own:farthest"}, "no function 'farthest'"),
        ({"backbone": "tests.runs.own:tiny", "freeze": True}, "Leave out --freeze"),
    ],
)
def test_a_part_that_cannot_serve_is_refused(changed, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        train(DATA, replace(OWN, **changed), tmp_path)


def test_a_sweep_calls_only_the_default_sampler_uniform():
    plan = plan_of(SweepSettings(vary={"optimiser": [None, "sgd"], "sampler": [None]}))
    assert [*plan] == [f"optimiser={name}, sampler=uniform, seed=0" for name in (None, "sgd")]
