"""The statistics that come with weights are those of the training data under those weights."""

from dataclasses import replace
from functools import cache

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxtask import methods
from jaxtask.data import digits
from jaxtask.models import normalise
from jaxtask.runs import TRAN_2019, TrainSettings, hu_2023, open_run, train
from jaxtask.training import AUGMENTATIONS, AXIS, fit, shuffled_batches
from jaxtask.training.folder import RunFolder
from tests.training import toy

PLAIN = {"augmentation": AUGMENTATIONS["none"]}
BATCHES = shuffled_batches(np.arange(48), batch=8)


def by_hand(kernel, batches):
    """The mean over the batches of the moments of a 2 x 2 convolution at stride 2."""
    images = np.asarray(normalise(toy.examples().images), np.float64)
    maps = np.einsum("nyixjc,ijco->nyxo", images.reshape(48, 3, 2, 3, 2, 3), kernel)
    each = [maps[np.ravel(rows)].reshape(-1, maps.shape[-1]) for rows in batches]
    return {"mean": np.mean(each, (0, 1)), "var": np.var(each, 1).mean(0)}


def assert_recomputed(variables, batches):
    expected = by_hand(variables["params"]["backbone"]["Conv_0"]["kernel"], batches)
    chex.assert_trees_all_close(variables["batch_stats"]["backbone"]["norm"], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("devices", [1, 4])
def test_validation_callbacks_and_results_get_the_statistics_of_their_weights(devices):
    validated, seen = [], {}
    fitted = toy.train(
        devices=devices,
        steps=21,
        validate=lambda variables: validated.append(variables) or toy.score(variables),
        callback=lambda step, variables: seen.update({step: variables}),
        **PLAIN,
    )
    handed = [*zip((4, 8, 12, 16, 20, 21), validated, strict=True), *seen.items()]
    for step, variables in [*handed, (fitted.best_step, fitted.variables), (21, fitted.last)]:
        assert_recomputed(variables, map(BATCHES, range(step)[-16:]))


@pytest.mark.parametrize("name", ["protonet", "relationnet", "apnet"])
def test_each_episode_counts_with_its_own_statistics(name):
    fitted = toy.train(name, 4, 4, steps=3, **PLAIN)
    assert_recomputed(fitted.variables, np.concatenate([toy.episodes(4)(step) for step in range(3)]))


def test_an_unfinished_run_keeps_what_a_run_of_that_length_ends_with(tmp_path):
    def stop(step, variables):
        if step == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toy.train(folder=tmp_path, checkpoint_seconds=0, callback=stop)
    chex.assert_trees_all_equal(RunFolder(tmp_path).restore().variables, toy.train(steps=3).variables)


def test_training_itself_is_unchanged_and_a_run_goes_on_as_it_began(tmp_path):
    running = toy.train(recompute_statistics=False)
    chex.assert_trees_all_equal(toy.train(folder=tmp_path / "new").last["params"], running.last["params"])
    chex.assert_trees_all_equal(RunFolder(tmp_path / "new").restore().running, running.last["batch_stats"])
    toy.train(steps=5, folder=tmp_path / "old", recompute_statistics=False)
    for steps in (7, 12):
        resumed = toy.train(steps=steps, folder=tmp_path / "old")
    chex.assert_trees_all_equal(resumed[:3], running[:3])


class Mixed(nn.Module):
    """A fixed BatchNorm, a spectral norm, whose vector is among the statistics, and Flax's BatchNorm."""

    pool = staticmethod(toy.Tiny.pool)

    @nn.compact
    def __call__(self, images, train):
        x = nn.BatchNorm(True, epsilon=0, use_bias=False, use_scale=False, name="fixed")(images)
        x = nn.SpectralNorm(nn.Conv(4, (2, 2), 2, use_bias=False), n_steps=50)(x, update_stats=train)
        return nn.BatchNorm(not train, momentum=0.999, axis_name=AXIS, name="norm")(x)


@cache
def mixed():
    return methods.supervised(Mixed(), classes=6)


@pytest.mark.parametrize("devices", [1, 3])
def test_own_layers_have_any_momentum_and_other_state_is_left_alone(devices):
    sample = shuffled_batches(np.arange(48), batch=6)
    new, old = (
        fit(
            mixed(),
            toy.examples(),
            sample,
            optimiser=toy.OPTIMISER,
            steps=5,
            recompute_statistics=recompute,
            devices=jax.devices("cpu")[:devices],
        ).variables
        for recompute in (True, False)
    )
    kernel = new["params"]["backbone"]["Conv_0"]["kernel"]
    expected = by_hand(kernel / np.linalg.norm(kernel.reshape(-1, 4), 2), map(sample, range(5)))
    new, old = (variables["batch_stats"]["backbone"] for variables in (new, old))
    chex.assert_trees_all_close(new.pop("norm"), expected, rtol=2e-3, atol=1e-4)
    chex.assert_trees_all_equal(new, {name: old[name] for name in ("fixed", "SpectralNorm_0")})


def test_a_short_run_is_as_accurate_as_with_the_statistics_of_all_its_data(tmp_path):
    data, settings = digits(), TrainSettings(image_size=16, batch_size=16, steps=10, augmentation="none")
    train(data, settings, tmp_path / "new")
    new = open_run(tmp_path / "new", data)
    old = train(data, replace(settings, recompute_statistics=False), tmp_path / "old")
    rows = data.rows("test")
    found, stale = (np.mean(run.logits(rows).argmax(1) == data.classes[rows]) for run in (new, old))

    method, every = new.model.method, data.rows("train")[::2]
    batch = methods.Batch(normalise(new.images().pixels[every]), data.classes[every])
    zero = jax.tree.map(np.zeros_like, new.variables["batch_stats"])
    loss = jax.vmap(lambda _: method.loss(new.variables | {"batch_stats": zero}, batch), axis_name=AXIS)
    tenth = jax.jit(loss)(np.zeros(1))[1].batch_stats
    whole = replace(new, variables=new.variables | {"batch_stats": jax.tree.map(lambda x: 10 * x[0], tenth)})
    assert found == pytest.approx(np.mean(whole.logits(rows).argmax(1) == data.classes[rows]), abs=0.03)
    assert found > stale + 0.1


def test_the_papers_keep_their_running_averages():
    assert not TRAN_2019.recompute_statistics and not hu_2023("protonet").recompute_statistics


def test_fine_tuning_keeps_the_statistics_that_it_holds_fixed(tmp_path):
    data, settings = digits(), TrainSettings(image_size=16, batch_size=16, steps=2, augmentation="none")
    base = train(data, settings, tmp_path / "base")
    tuned = train(data, replace(settings, backbone=str(base.folder)), tmp_path / "tuned")
    chex.assert_trees_all_close(tuned.variables["batch_stats"], base.variables["batch_stats"], rtol=1e-6)
