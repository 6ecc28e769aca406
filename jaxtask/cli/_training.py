"""What ``train`` and ``transfer`` share: the options of a network, and how they become settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask.cli.options import option, switch

if TYPE_CHECKING:
    from jaxtask.runs import DataSource, TrainSettings

Backbone = Annotated[
    str | None,
    option("NAME", f"conv4, or resnet18, 34, 50 or 101, with v2 for pre-activation; {defaults.BACKBONE}."),
]
ImageSize = Annotated[int | None, option("PX", f"The side of the network's input; {defaults.IMAGE_SIZE}.")]
Epochs = Annotated[float | None, option("N", "Passes over the images, in place of --steps.")]
Augmentation = Annotated[
    str | None, option("NAME", "none, shift (default if grey), shift-flip (if colour), standard, cub or sun.")
]
Optimiser = Annotated[str | None, option("NAME", f"adam or sgd; {defaults.OPTIMISER}.")]
LearningRate = Annotated[float | None, option("RATE", f"The first learning rate; {defaults.LEARNING_RATE}.")]
DecayEpochs = Annotated[float | None, option("N", "Divide the rate by 10 every N epochs.")]
Bfloat16 = Annotated[bool | None, switch("--bfloat16", "Convolve in bfloat16, for GPUs and TPUs.")]
SkipUnreadable = Annotated[bool, switch("--skip-unreadable", "Leave out damaged images.")]


def overridden(settings: "TrainSettings", given: Mapping[str, Any]) -> "TrainSettings":
    """The settings, but for those that a command was given as options of the same name."""
    if given["steps"] is not None:
        if given["epochs"] is not None:
            raise InputError("Give --steps or --epochs, not both.")
        settings = replace(settings, epochs=None)
    return replace(settings, **{name: given[name] for name in vars(settings) if given.get(name) is not None})


def data_source(given: Mapping[str, Any]) -> "DataSource":
    """From DATA, --attributes and --class-column."""
    from jaxtask.runs import DataSource

    return DataSource(given["data"], given["attributes"] and str(given["attributes"]), given["class_column"])
