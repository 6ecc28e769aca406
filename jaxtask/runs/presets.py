"""The papers' training settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxtask._core.errors import OptionError, suggest
from jaxtask.settings import require_choice
from jaxtask.settings.training import TrainSettings

_HU_RECIPES = {"cub": "hu", "sun": "hu", "miniimagenet": "mild"}

TRAN_2019 = TrainSettings(
    backbone="resnet18v2",
    image_size=224,
    epochs=40,
    optimiser="sgd",
    learning_rate=0.01,
    decay_epochs=12,
    augmentation="shift-flip",
    validate_every=2500,
    mxnet_stem=True,
    recompute_statistics=False,
)
"""Tran et al.'s network and schedule. The optimiser, image size, batch and augmentation are our choice."""


def hu_2023(method: str, *, shot: int = 1, backbone: str = "conv4", data: str = "cub") -> TrainSettings:
    """Hu et al.'s settings for a few-shot method on "cub", "sun" or "miniimagenet".

    Training has 60,000 updates at 1 shot, otherwise 40,000. Baseline++ has 200 epochs on CUB, otherwise 400,
    and keeps its last weights.

    >>> hu_2023("maml", shot=5).steps
    40000
    """
    if data not in _HU_RECIPES:
        raise OptionError(f"Hu et al. have no settings for {data!r}. {suggest(data, _HU_RECIPES)}")
    settings = TrainSettings(
        method=method,
        backbone=backbone,
        image_size=84 if backbone == "conv4" else 224,
        shot=shot,
        query=15 if data == "sun" else 16,
        augmentation=_HU_RECIPES[data],
        validate_every=500,
        scaled=False,
        beta=1.0 if (data, shot) == ("cub", 5) else 0.6,
        two_logits=True,
        wide_scale=10,
        recompute_statistics=False,
        test_inner_rate=0.1 if (data, backbone) == ("sun", "conv4") else None,
    )
    if data != "miniimagenet":  # That has the standard Conv4 of Chen et al.'s testbed.
        settings = replace(settings, grid=7 if data == "cub" or settings.recipe.keep_resolution else 1)
    if epochs := settings.recipe.paper_epochs:
        return replace(settings, epochs=epochs if data == "cub" else 2 * epochs, validate=False)
    return replace(settings, steps=60_000 if shot == 1 else 40_000)


def snell_2017(*, shot: int = 1) -> TrainSettings:
    """Snell et al.'s ProtoNet for miniImageNet. It trains 30-way at 1 shot, and otherwise 20-way.

    >>> snell_2017(shot=5).train_way
    20
    """
    return TrainSettings(
        method="protonet",
        backbone="conv4",
        image_size=84,
        steps=20_000,
        train_way=30 if shot == 1 else 20,
        shot=shot,
        query=15,
        augmentation="none",
        schedule="halving",
        validate_every=500,
        scaled=False,
        recompute_statistics=False,
    )


def preset(paper: str | None, given: Mapping[str, Any]) -> TrainSettings:
    """The settings that ``--paper`` names, for any method, shot and backbone that are ``given``."""
    shot, method = given.get("shot", TrainSettings.shot), given.get("method", TrainSettings.method)
    if paper in _HU_RECIPES:
        return hu_2023(method, shot=shot, backbone=given.get("backbone", "conv4"), data=paper)
    require_choice("paper", paper, ("tran", "snell", *_HU_RECIPES))
    return snell_2017(shot=shot) if paper == "snell" else TRAN_2019 if paper else TrainSettings()
