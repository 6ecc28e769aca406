"""The details that the papers' presets take from the papers' code."""

import json
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

from jaxtask.data import digits
from jaxtask.methods import Batch, apnet, baseline_plus_plus, maml, protonet
from jaxtask.methods._supervised import FrozenBackbone
from jaxtask.models import Conv4, ResNet
from jaxtask.runs import TRAN_2019, hu_2023, train
from jaxtask.runs.building import new_backbone
from jaxtask.training import fit

KEY, IMAGES = jax.random.key(0), np.random.default_rng(0).normal(size=(4, 44, 44, 3)).astype(np.float32)


@pytest.mark.parametrize("grid", [1, 7])
def test_hus_conv4_is_pytorchs(grid):
    torch = pytest.importorskip("torch")
    network, functions = Conv4(width=4, grid=grid), torch.nn.functional
    variables, x = network.init(KEY, IMAGES, False), torch.tensor(IMAGES).permute(0, 3, 1, 2)
    for block in range(1, 5):
        kernel = torch.tensor(np.array(variables["params"][f"conv{block}"]["kernel"])).permute(3, 2, 0, 1)
        x = functions.batch_norm(
            functions.conv2d(x, kernel, padding=int(block > 2)), None, None, training=True
        )
        x = functions.max_pool2d(x.relu(), 2 if block <= 2 else 1)
    found, _ = network.apply(variables, IMAGES, True, mutable=["batch_stats"])
    np.testing.assert_allclose(found, functions.adaptive_avg_pool2d(x, grid).permute(0, 2, 3, 1), atol=1e-4)


def test_protonet_learns_step_for_step_as_in_pytorch():
    torch = pytest.importorskip("torch")
    nn, random = torch.nn, np.random.default_rng(0)
    pixels = random.integers(0, 256, (60, 36, 36, 3), np.uint8)
    episodes = random.permutation(60).reshape(5, 1, 3, 4)  # Five steps of 3 ways, 1 shot and 3 queries.
    method = protonet(Conv4(width=8), shot=1, scaled=False)
    start = jax.jit(method.init)(KEY, Batch(pixels[episodes[0, 0]].astype(np.float32)))
    settings = {"optimiser": optax.adam(1e-3), "steps": 5, "initial": start, "log_every": 1}
    ours = fit(method, Batch(pixels), episodes.__getitem__, **settings, recompute_statistics=False)

    peer = nn.Sequential()
    for block in "1234":
        kernel = torch.tensor(np.array(start["params"]["backbone"][f"conv{block}"]["kernel"]))
        convolution = nn.Conv2d(kernel.shape[2], 8, 3, padding=1, bias=False)
        convolution.weight.data = kernel.permute(3, 2, 0, 1).contiguous()
        peer.extend([convolution, nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)])
    images = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    images, adam = torch.tensor(images).float().permute(0, 3, 1, 2), torch.optim.Adam(peer.parameters())
    for line, rows in zip(ours.log, episodes, strict=True):
        features = peer(images[rows.ravel()]).reshape(3, 4, -1)
        logits = -torch.cdist(features[:, 1:].flatten(0, 1), features[:, 0]).square()
        loss = nn.functional.cross_entropy(logits, torch.arange(9) // 3)
        assert line["loss"] == pytest.approx(loss.item(), rel=1e-3)
        adam.zero_grad()
        loss.backward()
        adam.step()
    found = method.embed(ours.last, images[:4].permute(0, 2, 3, 1).numpy(), None)
    expected = peer.eval()(images[:4]).permute(0, 2, 3, 1).flatten(1).detach()
    np.testing.assert_allclose(found, expected, atol=0.01 * expected.max().item())


def test_mxnets_stem_normalises_the_input_and_learns_nothing_there():
    network = ResNet(stages=(1,), width=4, preactivation=True, mxnet_stem=True)
    variables = network.init(KEY, IMAGES, False)
    assert (
        "bn_in" in variables["batch_stats"].keys() - variables["params"].keys()
        and "bn1" in variables["params"]
    )
    apply = jax.jit(lambda x: network.apply(variables, x, True, mutable=["batch_stats"])[0])
    np.testing.assert_allclose(apply(IMAGES * [2, 3, 4] + 1), apply(IMAGES), atol=1e-3)
    assert (
        new_backbone(TRAN_2019).mxnet_stem
        and not new_backbone(replace(TRAN_2019, mxnet_stem=False)).mxnet_stem
    )


def test_apnets_two_logits_take_a_softmax():
    features, has = IMAGES[:, 0, :4, 0].reshape(2, 2, 4), np.array([[[1.0, 0]] * 2, [[0, 0]] * 2])
    batch = Batch(features, attributes=has)
    with_beta, without = (
        apnet(FrozenBackbone(), shot=1, attributes=2, beta=beta, two_logits=True) for beta in (1, 0)
    )
    variables = with_beta.init(KEY, batch)
    logs = jax.nn.log_softmax(with_beta.embed(variables, features, None).reshape(2, 2, 2, 2), axis=2)
    expected = -np.where(has, logs[:, :, 1], logs[:, :, 0]).mean()
    assert with_beta.loss(variables, batch)[0] - without.loss(variables, batch)[0] == pytest.approx(
        expected, 1e-5
    )


@pytest.mark.parametrize(("classes", "ratio"), [(200, 1), (201, 5)])
def test_the_scale_of_baseline_plus_plus_rises_above_200_classes(classes, ratio):
    features = IMAGES[:, 0, :, 0]
    plain, wide = (
        baseline_plus_plus(FrozenBackbone(), classes=classes, wide_scale=scale) for scale in (2, 10)
    )
    variables = plain.init(KEY, Batch(features, np.arange(4)))
    np.testing.assert_allclose(
        wide.predict(variables, features, None), ratio * plain.predict(variables, features, None), atol=1e-5
    )


def test_maml_may_adapt_faster_outside_training():
    episode = Batch(IMAGES[:, 0, :, 0].reshape(2, 2, -1))
    slow, fast, both = (
        maml(FrozenBackbone(), way=2, shot=1, **rates)
        for rates in ({}, {"inner_rate": 0.1}, {"test_inner_rate": 0.1})
    )
    variables, task = slow.init(KEY, episode), (episode.images[:, 1], episode.images[:, :1])
    assert (
        both.loss(variables, episode)[0]
        == slow.loss(variables, episode)[0]
        != fast.loss(variables, episode)[0]
    )
    np.testing.assert_array_equal(both.predict(variables, *task), fast.predict(variables, *task))


def test_the_presets_lengths_and_grids():
    assert [hu_2023("baseline++", data=data).epochs for data in ("cub", "sun")] == [200, 400]
    assert (hu_2023("maml").steps, hu_2023("maml").batch) == (60_000, 4)
    grids = [
        hu_2023(method, data=data).grid
        for method, data in (("maml", "cub"), ("maml", "sun"), ("relationnet", "sun"))
    ]
    assert grids == [7, 1, 7]


def test_a_run_of_the_earlier_preset_resumes_with_its_own_network(tmp_path):
    preset = replace(
        hu_2023("protonet"),
        image_size=16,
        way=2,
        query=2,
        steps=1,
        augmentation="none",
        validation_episodes=1,
    )
    train(digits(), replace(preset, grid=None, two_logits=False, wide_scale=2), tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    for name in "mxnet_stem", "grid", "two_logits", "wide_scale", "test_inner_rate":
        del record["fixed"]["settings"][name]
    record["about"]["begun_by"] = "0.1.0"
    (tmp_path / "run.json").write_text(json.dumps(record))
    for steps in 2, 3:
        run = train(digits(), replace(preset, steps=steps), tmp_path)
        assert (run.step, run.settings.grid, run.features([0]).shape) == (steps, None, (1, 64))


def test_miniimagenet_has_the_standard_network():
    network = new_backbone(hu_2023("protonet", data="miniimagenet"))
    images = np.zeros((1, 84, 84, 3), np.float32)
    assert jax.eval_shape(lambda: network.init_with_output(KEY, images, False)[0]).shape == (1, 5, 5, 64)


@pytest.mark.parametrize(
    ("data", "augmentation", "grid"), [("miniimagenet", "standard", 1), ("cub", "cub", 7)]
)
def test_a_run_goes_on_with_the_augmentation_that_its_preset_had(data, augmentation, grid, tmp_path):
    preset = replace(
        hu_2023("protonet", data=data), image_size=16, way=2, query=2, steps=1, validation_episodes=1
    )
    train(digits(), replace(preset, augmentation=augmentation, grid=grid), tmp_path)
    with pytest.raises(ValueError, match=f"augmentation was '{augmentation}'"):
        train(digits(), replace(preset, steps=2), tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    record["about"]["begun_by"] = "0.1.0"
    (tmp_path / "run.json").write_text(json.dumps(record))
    run = train(digits(), replace(preset, steps=2), tmp_path)
    assert (run.step, run.settings.augmentation, run.settings.grid) == (2, augmentation, grid)
