"""Runs that train at the same time, and the accelerator's path, for which four CPU devices stand in."""

import struct
from dataclasses import replace
from functools import partial

import chex
import jax
import numpy as np
import optax
import pandas as pd
import pytest

import jaxtask
from jaxtask.data import Episodes, Images, digits
from jaxtask.runs import TrainSettings, open_run, train
from jaxtask.training import AUGMENTATIONS, Model, devices, fit, shuffled_batches, together
from jaxtask.training.step import Adjustable, Learner, Program, Shard, compiled_stack
from tests.training import toy

SMALL = {"image_size": 16, "batch_size": 4, "steps": 4}


@pytest.fixture
def accelerator(monkeypatch):
    """The devices have memory of their own, and whatever form is offered last is the fastest."""
    monkeypatch.setattr(devices, "_free_memory", lambda device: 10**9)
    monkeypatch.setattr(devices, "_platform", lambda device: "gpu")
    monkeypatch.setattr(devices, "_CLEARLY_FASTER", np.inf)
    monkeypatch.setattr(devices, "_fastest", {})
    monkeypatch.setattr(together, "_FEWEST_STEPS", 1)


def _unit_rate(decay):
    return optax.chain(optax.add_decayed_weights(decay), optax.sgd(1.0, momentum=0.9))


def run(how, seed=0, rate=0.1, steps=9, **changes):
    sample = shuffled_batches(np.arange(48), batch=4, seed=seed)
    given = {
        "optimiser": Adjustable(_unit_rate, rate, 0.01 * seed),
        "steps": steps,
        "seed": seed,
        "log_every": 2,
    }
    return how(toy.method("dense"), toy.examples(), sample, devices=jax.devices()[:1], **given | changes)


def test_stacked_runs_equal_those_trained_alone_and_fail_alone(accelerator, monkeypatch, tmp_path):
    plan = {"a": {}, "b": {"seed": 1, "rate": 0.02}, "short": {"seed": 2, "steps": 5}, "resumed": {"seed": 3}}
    alone = {name: run(fit, **own) for name, own in plan.items()}
    run(fit, seed=3, steps=3, folder=tmp_path)
    plan["resumed"]["folder"], plan["diverges"] = tmp_path, {"rate": 1e30}
    widths, stacked = [], together._stacked
    monkeypatch.setattr(together, "_stacked", lambda calls: widths.append(len(calls)) or stacked(calls))
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    found = dict(
        together.side_by_side({name: run(together.stepwise(fit), **own) for name, own in plan.items()})
    )
    assert isinstance(found.pop("diverges"), FloatingPointError) and widths[0] == 5 and 4 in widths
    for name, fitted in found.items():
        chex.assert_trees_all_close(fitted.last, alone[name].last, atol=2e-5)
        losses = [[line["loss"] for line in each.log] for each in (fitted, alone[name])]
        np.testing.assert_allclose(*losses, atol=2e-5)


def test_the_stack_lowers_for_gpus_and_tpus():
    learner = Learner(toy.method("protonet"), toy.OPTIMISER, AUGMENTATIONS["hu"], 5)
    rows = toy.episodes(1)(0)[None, None].astype(np.int32)
    shard = Shard(jax.tree.map(lambda x: x[rows], toy.examples()), rows, np.ones((1, 1), np.float32))
    state = jax.eval_shape(learner.start, np.uint32(0), *jax.tree.map(lambda x: x[0, 0, 0], shard[:2]))
    work = jax.tree.map(lambda x: x.repeat(2, 1), shard), np.full(1, 2, np.int32)
    stack = compiled_stack(Program(learner, tuple(jax.devices()[:1]), "loop"))
    exported = jax.export.export(jax.jit(stack), platforms=["cuda", "tpu"])([state] * 2, [work] * 2)
    assert "feature_group_count = 2" in exported.mlir_module()


def test_runs_of_one_episode_each_get_a_device(tmp_path, monkeypatch):
    used, alone, data = [], together._alone, digits()
    monkeypatch.setattr(together, "_alone", lambda call: used.append(call.program.devices) or alone(call))
    shared = {"method": "protonet", "way": 2, "query": 5, "image_size": 16, "steps": 3, "validate": False}
    result = jaxtask.sweep(data, vary={"seed": [0, 1]}, episodes=2, out=tmp_path / "sweep", **shared)
    assert used[:2] == [(device,) for device in jax.devices()[:2]]
    second = train(data, TrainSettings(seed=1, **shared), tmp_path / "alone")
    chex.assert_trees_all_close(open_run(result.runs.folder[1]).variables, second.variables, atol=2e-5)


def test_the_faster_form_is_found_once_and_a_failing_one_passed_over(monkeypatch):
    monkeypatch.setattr(devices, "_platform", lambda device: "gpu")
    monkeypatch.setattr(devices, "_fastest", {})
    clock = [0.0]
    monkeypatch.setattr(devices.time, "perf_counter", lambda: clock[0])

    def trial(seconds):
        if seconds is None:
            raise ValueError("A user's code cannot be mapped.")
        clock[0] += seconds

    assert devices.fastest("clear", [10, None, 7, 5], trial) == 5
    assert devices.fastest("clear", "abcd", None) == "d"
    assert devices.fastest("close", [10, 9], trial) == 10
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")
    assert devices.fastest("repeatable", [10, 1], None) == 10


@pytest.mark.parametrize("name", ["supervised", "apnet", "maml"])
def test_validation_reads_the_resident_examples(name, request, monkeypatch):
    examples, method, rng = toy.examples(), toy.method(name), np.random.default_rng(0)
    images = Images(examples.images, examples.parts, np.ones(48, bool))
    model = Model(method, toy.train(name, 2, steps=4).last, 6)
    classes = np.array([rng.permutation(6)[:3] for _ in range(51)])
    rows = 8 * classes[..., None] + rng.permutation(8)[:3]
    if method.episodic:
        episodes = Episodes(classes, rows[..., :1], rows[..., 1:])
        logits, classify = (
            model.episode_logits(images, episodes),
            partial(model.classify_episodes, images, episodes),
        )
    else:
        logits, classify = (
            model.head(model.embed(images, np.arange(9))),
            partial(model.classify, images, np.arange(9)),
        )

    request.getfixturevalue("accelerator")
    layout = devices.plan(2)
    training = devices.row_loader(examples, layout)
    monkeypatch.setattr(devices, "take_rows", None)
    chosen = np.take_along_axis(logits, classify(layout.local)[..., None], -1)
    np.testing.assert_allclose(chosen[..., 0], logits.max(-1), atol=1e-4)
    del training
    assert not devices._resident


def test_runs_share_one_copy_of_a_file_and_stream_what_does_not_fit(accelerator, monkeypatch, tmp_path):
    (values := np.arange(40, dtype=np.uint8)).tofile(tmp_path / "pixels")
    maps, layout, rows = (
        [np.memmap(tmp_path / "pixels", mode="r") for _ in range(2)],
        devices.plan(1),
        np.array([[3]]),
    )
    loaders = [devices.row_loader(each, layout) for each in (*maps, maps[0][10:])]
    assert [load(rows).item() for load in loaders] == [3, 3, 13] and len(devices._resident) == 2
    monkeypatch.setattr(devices, "_free_memory", lambda device: 100)
    assert devices.row_loader(values, layout)(rows).item() == 3 and len(devices._resident) == 2


def events(folder):
    """The scalars in a folder's one file of records: a length and its checksum, the event, and a checksum."""
    from tensorboardX.proto.event_pb2 import Event

    [path] = (folder / "tensorboard").iterdir()
    content, found = path.read_bytes(), []
    while content:
        [size] = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        found += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    return pd.DataFrame(found, columns=["step", "name", "value"]).pivot(
        index="step", columns="name", values="value"
    )


def test_tensorboard_has_each_figure_of_the_log_once(tmp_path):
    pytest.importorskip("tensorboardX")
    for steps, wanted in ((3, False), (6, True), (9, True)):
        run(fit, steps=steps, folder=tmp_path, tensorboard=wanted, validate=lambda _: 0.5, validate_every=4)
    log = pd.read_csv(tmp_path / "metrics.csv", index_col="step").sort_index(axis=1)
    pd.testing.assert_frame_equal(events(tmp_path), log, check_names=False, check_dtype=False)


def test_a_sweep_calls_back_with_its_run_and_its_line(tmp_path, monkeypatch):
    pytest.importorskip("tensorboardX")
    seen = []

    def callback(step, variables, run, line):
        seen.append((run["seed"], step, line["loss"]))
        return {"twice": 2 * line["loss"]}

    sweep = partial(jaxtask.sweep, digits(), vary={"seed": [0, 1]}, out=tmp_path, tensorboard=True, **SMALL)
    folders = sweep(callback=callback).runs.folder
    assert seen == [
        (seed, 4, pytest.approx(open_run(folder).log.loss[0])) for seed, folder in enumerate(folders)
    ]
    assert events(tmp_path / folders[1]).twice[4] == pytest.approx(2 * seen[1][2])
    monkeypatch.setattr("jaxtask.training.tensorboard.find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"pip install 'jaxtask\[tensorboard\]'"):
        sweep()


def test_training_episodes_may_be_wider_than_those_of_the_test(tmp_path, monkeypatch):
    shapes, alone = set(), together._alone
    monkeypatch.setattr(
        together, "_alone", lambda call: shapes.add(call.work[0].rows.shape[-2:]) or alone(call)
    )
    data = replace(
        digits(), class_splits={"base": np.arange(6), "val": np.arange(6, 8), "novel": np.arange(8, 10)}
    )
    wide = jaxtask.train(data, paper="snell", train_way=6, way=2, image_size=16, steps=2, out=tmp_path)
    assert shapes == {(6, 16)} and jaxtask.evaluate(wide, episodes=2).summary.way[0] == 2


def test_later_runs_read_no_image_again(tmp_path, monkeypatch):
    data = digits()
    jaxtask.sweep(data, vary={"seed": [0]}, out=tmp_path, **SMALL)
    monkeypatch.setattr(type(data.images), "read", None)
    assert jaxtask.sweep(data, vary={"seed": [0, 1]}, out=tmp_path, **SMALL).summary.seeds[0] == 2
