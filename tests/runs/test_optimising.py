from dataclasses import replace

import chex
import jax
import numpy as np
import optax
import pytest

from jaxtask import InputError
from jaxtask._core import VERSION
from jaxtask.data import load
from jaxtask.runs import TrainSettings, train
from jaxtask.runs.backbone import open_backbone
from jaxtask.runs.building import optimiser_of
from jaxtask.runs.optimising import make_optimiser
from tests.models.tiny_clip import write_clip
from tests.pretrained import write_photos
from tests.training import toy


def test_one_step_of_adamw_by_hand():
    """Adam's first step is the rate, whatever the gradient; a kernel of ones adds the decay to it."""
    layer = {"kernel": np.ones(1, "f"), "bias": np.ones(1, "f")}
    blocks = {"layers.0.mlp.fc1": layer, "layers.1.mlp.fc1": layer}
    params = {"backbone": {"vision_model.embeddings.patch": layer, "encoder": blocks}, "head": layer}
    optimiser = make_optimiser("adamw", 0.1, 0.2, 0.5)
    updates, _ = optimiser.update(params, optimiser.init(params), params)
    expected = [-0.1 * depth * decayed for depth in (0.25, 0.5, 0.125, 1) for decayed in (1, 1.2)]
    np.testing.assert_allclose(np.ravel(jax.tree.leaves(updates)), expected, rtol=1e-4)


def by_optax(name, rate, decay):
    def kernels(params):
        return jax.tree.map(lambda x: x.ndim > 1, params)

    if name == "adamw":
        return optax.adamw(rate, weight_decay=decay, mask=kernels)
    return optax.chain(optax.add_decayed_weights(decay, kernels), optax.sgd(rate, momentum=0.9))


@pytest.mark.parametrize(("network", "name"), [("dense", "adamw"), ("supervised", "sgd")])
def test_another_rate_and_decay_compile_nothing_and_resume_from_optax(network, name, tmp_path, caplog):
    def ours(rate, decay):
        return optimiser_of(TrainSettings(optimiser=name, learning_rate=rate, weight_decay=decay))

    toy.train(network, optimiser=ours(0.5, 0.0), steps=2)
    plain = by_optax(name, 0.02, 0.3)
    toy.train(network, optimiser=plain, steps=5, folder=tmp_path)
    with jax.log_compiles():
        resumed = toy.train(network, optimiser=ours(0.02, 0.3), folder=tmp_path)
    assert "Compiling" not in caplog.text
    chex.assert_trees_all_close(resumed.last, toy.train(network, optimiser=plain).last, atol=1e-6)


def recipe(settings):
    names = ("optimiser", "learning_rate", "schedule", "weight_decay", "layer_decay")
    return tuple(getattr(settings, name) for name in names)


def test_only_a_transformer_gets_the_recipe_and_a_run_keeps_its_own(tmp_path):
    data = load(write_photos(tmp_path / "photos"))
    usual = TrainSettings(backbone=write_clip(tmp_path / "clip"), steps=2, batch_size=4)
    for given, expected in [
        (usual, ("adamw", 1e-4, "cosine", 0.05, 0.75)),
        (
            replace(usual, learning_rate=0.001, weight_decay=0, layer_decay=1),
            ("adamw", 0.001, "cosine", 0, 1),
        ),
        (replace(usual, freeze=True), ("adam", 0.001, None, None, None)),
        (TrainSettings(), ("adam", 0.001, None, None, None)),
    ]:
        assert recipe(open_backbone(data, given, []).settings) == expected
    with pytest.raises(InputError, match="fine-tuning a transformer"):
        open_backbone(data, TrainSettings(layer_decay=0.5), [])

    train(data, replace(usual, optimiser="adam", recompute_statistics=False), tmp_path / "run")
    with pytest.raises(InputError, match="optimiser was 'adam' and is now 'adamw'"):
        train(data, replace(usual, steps=3), tmp_path / "run")
    record = tmp_path / "run" / "run.json"  # Adam was the default of the release that is named here.
    record.write_text(record.read_text().replace(f'"begun_by": "{VERSION}"', '"begun_by": "0.1.0"'))
    resumed = train(data, replace(usual, steps=3), tmp_path / "run")
    assert (resumed.step, recipe(resumed.settings)) == (3, ("adam", 1e-5, None, None, None))
