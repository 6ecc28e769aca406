import json
from functools import partial

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd
import pytest

from jaxtask import methods
from jaxtask.models.convolution import Convolution
from jaxtask.training import AUGMENTATIONS, fit, shuffled_batches
from jaxtask.training.devices import plan
from jaxtask.training.folder import RunFolder
from jaxtask.training.step import Learner, Program, Shard, compiled_step, convolves
from tests.training import toy

METHODS = ["supervised", "protonet", "matchingnet", "relationnet", "maml", "baseline_plus_plus", "apnet"]


@pytest.fixture(scope="module")
def whole():
    return toy.train()


def figures(log):
    return pd.DataFrame(log).drop(columns=["seconds", "waiting"]).sort_index(axis=1)


@pytest.mark.parametrize(
    ("name", "batch"), [("supervised", 8), ("supervised", 6), ("protonet", 4), ("protonet", 1), ("maml", 2)]
)
def test_one_device_and_four_agree(name, batch):
    one, four = (toy.train(name, batch, devices, steps=4) for devices in (1, 4))
    chex.assert_trees_all_close(one.last, four.last, atol=2e-5)
    assert one.log[-1]["loss"] == pytest.approx(four.log[-1]["loss"], abs=1e-4)


@pytest.mark.parametrize(("name", "batch"), [("supervised", 8), ("apnet", 4), ("dense", 8)])
def test_examples_held_on_the_devices_give_the_same_weights(name, batch, monkeypatch):
    sent = toy.train(name, batch, 4, steps=4)
    monkeypatch.setattr("jaxtask.training.devices._free_memory", lambda device: 10**6)
    monkeypatch.setattr("jaxtask.training.devices.take_rows", None)
    chex.assert_trees_all_equal(toy.train(name, batch, 4, steps=4).last, sent.last)


class Noisy(methods.Network):
    """Its loss is a random draw."""

    @nn.compact
    def score(self, query, support, train):
        query = nn.Dropout(0.5, deterministic=not train)(query)
        return nn.Dense(6)(query) if support is None else query @ support.mean(1).T

    def objective(self, logits, labels, features, batch):
        return 0 * logits.sum() + jax.random.uniform(self.make_rng("dropout"))


@pytest.mark.parametrize(("shot", "devices"), [(None, 4), (1, 1)])
def test_each_step_device_and_episode_has_its_own_key_and_a_resumed_run_the_same(
    shot, devices, monkeypatch, tmp_path
):
    noisy = methods.from_network(Noisy(toy.Tiny()), shot=shot)
    monkeypatch.setattr(toy, "method", lambda name: noisy)
    run = partial(toy.train, "noisy", 4, devices, log_every=1, augmentation=AUGMENTATIONS["none"])
    losses = figures(run(steps=200).log).loss
    assert losses.std() == pytest.approx(np.sqrt(1 / 12 / 4), rel=0.2)  # The mean of four uniform draws.
    run(steps=3, folder=tmp_path)
    assert figures(run(steps=6, folder=tmp_path).log).loss.tolist() == pytest.approx(losses[:6].tolist())


def test_a_batch_uses_as_many_devices_as_divide_it():
    assert [len(plan(batch, jax.devices("cpu")).devices) for batch in (1, 2, 5, 6, 8)] == [1, 2, 1, 3, 4]


def test_training_learns_and_keeps_the_best_weights():
    seen = {}
    fitted = toy.train(steps=40, callback=lambda step, variables: seen.update({step: variables}))
    assert fitted.log[-1]["loss"] < fitted.log[0]["loss"] / 2
    assert fitted.best_step == max(range(4, 41, 4), key=lambda step: toy.score(seen[step])) < 40
    chex.assert_trees_all_equal(fitted.variables, seen[fitted.best_step])
    chex.assert_trees_all_equal(fitted.last, seen[40])


def test_the_schedule_scales_the_update():
    still, half, full = (toy.train(steps=1, schedule=lambda _, f=f: f).last["params"] for f in (0, 0.5, 1))
    chex.assert_trees_all_close(half, jax.tree.map(lambda a, b: (a + b) / 2, still, full), atol=1e-6)
    assert not np.allclose(still["head"]["kernel"], full["head"]["kernel"])


def test_other_seeds_labels_and_schedules_compile_nothing(whole, caplog):
    other = toy.examples()._replace(labels=5 - toy.examples().labels)
    with jax.log_compiles():
        fitted = toy.train(seed=3, examples=other, schedule=lambda step: 0.5)
    assert "Compiling" not in caplog.text
    assert not np.allclose(fitted.last["params"]["head"]["kernel"], whole.last["params"]["head"]["kernel"])


def test_an_extended_run_equals_a_longer_one(whole, tmp_path):
    for steps in (3, 6, 6, 8):  # between lines, at a line without validation, again, at a validation
        short = toy.train(steps=steps, folder=tmp_path)
        assert short.log[-1]["step"] == steps
        assert short.log[-1]["validation"] == toy.score(short.last)
    extended = toy.train(folder=tmp_path)
    chex.assert_trees_all_equal(extended[:3], whole[:3])
    pd.testing.assert_frame_equal(figures(pd.read_csv(tmp_path / "metrics.csv")), figures(whole.log))
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["12", "8"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"augmentation": AUGMENTATIONS["shift"]}, "flip was True and is now False"),
        ({"steps": 1}, "already trained for 2 steps"),
        ({"optimiser": optax.adam(0.1)}, "another network or optimiser"),
    ],
)
def test_another_run_is_refused(tmp_path, change, message):
    toy.train(steps=2, folder=tmp_path)
    before = (tmp_path / "run.json").read_text()
    with pytest.raises(ValueError, match=message):
        toy.train(folder=tmp_path, **change)
    assert (tmp_path / "run.json").read_text() == before


def test_a_second_writer_is_refused(tmp_path):
    with RunFolder(tmp_path).lock(), pytest.raises(ValueError, match="Another process is training"):
        toy.train(folder=tmp_path)


def test_foreign_files_and_newer_formats_are_left_alone(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(ValueError, match="another program"):
        toy.train(folder=tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 4}))
    with pytest.raises(ValueError, match="format version 4"):
        toy.train(folder=tmp_path)


def test_divergence_leaves_the_last_good_checkpoint(whole, tmp_path):
    with pytest.raises(FloatingPointError, match="checkpoint of step 4 is intact"):
        toy.train(folder=tmp_path, checkpoint_seconds=0, schedule=lambda step: 1 if step < 4 else np.inf)
    assert RunFolder(tmp_path).restore().step == 4
    chex.assert_trees_all_equal(toy.train(folder=tmp_path)[:3], whole[:3])


def test_the_log_is_appended_to_and_is_whole_at_every_line(tmp_path, monkeypatch):
    rewritten, seen, write = [], {}, RunFolder.write_log
    monkeypatch.setattr(
        RunFolder, "write_log", lambda self, lines: rewritten.append(len(lines)) or write(self, lines)
    )

    def read(step, variables):
        if step > 2:
            seen[step] = pd.read_csv(tmp_path / "metrics.csv")

    fitted = toy.train(folder=tmp_path, callback=read, checkpoint_seconds=0)
    assert rewritten == [1, 2, 6]  # The first line, the first validation's column, and the end.
    for step, log in seen.items():
        pd.testing.assert_frame_equal(log, pd.DataFrame(fitted.log[: step // 2 - 1]))


def test_a_line_that_a_crash_cut_short_is_dropped(whole, tmp_path):
    toy.train(steps=6, folder=tmp_path)
    with (tmp_path / "metrics.csv").open("a") as log:
        log.write("8,0.")
    seen = {}
    toy.train(folder=tmp_path, callback=lambda step, _: seen.update({step: pd.read_csv(log.name)}))
    pd.testing.assert_frame_equal(figures(seen[12]), figures(whole.log[:5]))


def test_a_callback_adds_to_the_log(tmp_path):
    toy.train(steps=5, folder=tmp_path, callback=lambda step, variables: {"square": step**2})
    assert pd.read_csv(tmp_path / "metrics.csv").square.tolist() == [4, 16, 25]
    with pytest.raises(ValueError, match="already has a column 'loss'"):
        toy.train(callback=lambda step, variables: {"loss": 0})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 0}, "steps must be at least 1"),
        ({"size": 7}, "size must be between"),
        ({"examples": toy.examples()._replace(images=toy.examples().images / 255)}, "must be uint8"),
        ({"examples": toy.examples()._replace(labels=np.zeros(3))}, "a row for each"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        toy.train(**change)


@pytest.mark.parametrize("bad", [-1, 6])
def test_a_label_outside_the_head_is_not_learned_from(bad):
    with pytest.raises(FloatingPointError):
        toy.train(examples=toy.examples()._replace(labels=np.full(48, bad, np.int32)))


@pytest.mark.parametrize("name", METHODS)
def test_the_step_lowers_for_gpus_and_tpus(name):
    learner = Learner(toy.method(name), toy.OPTIMISER, AUGMENTATIONS["cub"], 5)
    rows = toy.episodes(8)(0) if learner.method.episodic else np.arange(8)
    rows = rows.reshape(4, 2, *rows.shape[1:]).astype(np.int32)
    shard = Shard(jax.tree.map(lambda x: x[rows], toy.examples()), rows, np.ones(4, np.float32))
    unit = jax.tree.map(lambda x: x[0, 0] if learner.method.episodic else x[0], shard[:2])
    state = jax.eval_shape(learner.start, np.uint32(0), *unit)
    work = jax.tree.map(lambda x: np.stack([x, x], 1), shard), np.full(4, 2, np.int32)
    step = compiled_step(Program(learner, tuple(jax.devices("cpu")), "loop"))
    exported = jax.export.export(jax.jit(step), platforms=["cuda", "tpu"])(state, work)
    assert exported.nr_devices == 4
    assert "all_reduce" in exported.mlir_module()


@pytest.mark.parametrize(("name", "form"), [("protonet", "loop"), ("maml", "vmap")])
def test_episodes_in_a_loop_or_side_by_side_equal_the_unrolled_step(name, form, monkeypatch):
    unrolled = toy.train(name, 2, steps=4)
    monkeypatch.setattr("jaxtask.training.loop.Program", lambda *given: Program(*given[:2], form))
    chex.assert_trees_all_close(toy.train(name, 2, steps=4).last, unrolled.last, atol=2e-5)


@pytest.mark.parametrize(("name", "devices"), [("dense", 1), ("dense", 4), ("dense protonet", 2)])
def test_many_steps_in_a_call_equal_single_steps(name, devices, monkeypatch):
    run = partial(toy.train, name, 4, devices, steps=11, log_every=3, schedule=lambda step: 1 / (1 + step))
    monkeypatch.setattr("jaxtask.training.step._MOST_STEPS", 1)
    single = run()
    monkeypatch.setattr("jaxtask.training.step._MOST_STEPS", 5)
    chunked = run()
    chex.assert_trees_all_close(chunked.last, single.last, atol=2e-5)
    pd.testing.assert_frame_equal(figures(chunked.log), figures(single.log), atol=2e-5)


def test_where_a_call_ends_changes_nothing_and_compiles_nothing(tmp_path, caplog):
    run = partial(toy.train, "dense", validate=toy.score, validate_every=60)
    whole = run(steps=230, log_every=50)
    with jax.log_compiles():
        for steps in (1, 99, 100, 137, 137, 230):
            resumed = run(steps=steps, log_every=50, folder=tmp_path)
        often = run(steps=230, log_every=7)
    assert "Compiling" not in caplog.text
    chex.assert_trees_all_equal(whole[:3], resumed[:3], often[:3])
    pd.testing.assert_frame_equal(figures(resumed.log), figures(whole.log), check_exact=True)


@pytest.mark.parametrize(("name", "saved"), [("supervised", ["119", "120"]), ("dense", ["100", "120"])])
def test_on_a_cpu_only_a_network_with_convolutions_returns_after_each_step(name, saved, tmp_path):
    plain = {"log_every": 500, "validate": None, "recompute_statistics": False, "folder": tmp_path}
    toy.train(name, steps=100, **plain)
    toy.train(name, steps=120, checkpoint_seconds=0, **plain)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == saved


def test_the_faster_forms_count_as_convolutions():
    layer, x = Convolution(64, 3), jax.ShapeDtypeStruct((16, 32, 32, 64), np.float32)
    variables = jax.eval_shape(layer.init, jax.random.key(0), x)
    assert convolves(jax.make_jaxpr(jax.grad(lambda *given: layer.apply(*given).sum()))(variables, x))


def test_a_chunk_that_diverges_leaves_the_last_good_checkpoint(tmp_path):
    run = partial(toy.train, "dense", log_every=5, folder=tmp_path, checkpoint_seconds=0)
    with pytest.raises(FloatingPointError, match=r"by step 10\. The checkpoint of step 5 is intact"):
        run(schedule=lambda step: 1 if step < 7 else np.inf)


def test_a_chunk_needs_rows_of_one_shape():
    with pytest.raises(ValueError, match="one shape at every step"):
        fit(
            toy.method("dense"),
            toy.examples(),
            lambda step: np.arange(8 - step),
            optimiser=toy.OPTIMISER,
            steps=2,
            devices=jax.devices("cpu")[:1],
        )


@pytest.mark.parametrize("batch", [3, 25])
def test_every_pass_shows_each_row_once(batch):
    sample = shuffled_batches(np.arange(10, 20), batch=batch, seed=1)
    passes = np.concatenate([sample(step) for step in range(10)]).reshape(-1, 10)
    assert (np.sort(passes) == np.arange(10, 20)).all()
    assert len(np.unique(passes, axis=0)) == len(passes)
    np.testing.assert_array_equal(sample(0), passes.ravel()[:batch])
