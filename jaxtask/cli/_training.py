"""What ``train``, ``sweep`` and ``transfer`` share: the options of a run, and how they become settings."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.reading import Reading
from jaxtask.cli import options
from jaxtask.cli.options import Command, option, switch

if TYPE_CHECKING:
    from jaxtask.runs import DataSource, TrainSettings

Given = Mapping[str, Any]


def _declared(
    method: Annotated[
        str,
        option(
            "NAME",
            f"{defaults.METHOD} (default), or a few-shot one such as protonet, matchingnet, "
            "relationnet, maml, baseline++ or apnet. Or your own, as module:function.",
        ),
    ] = defaults.METHOD,
    backbone: Annotated[
        str | None,
        option(
            "NAME",
            f"conv4, or resnet18, 34, 50 or 101, with v2 for pre-activation; {defaults.BACKBONE}. Or "
            "pretrained weights: a Hugging Face name, a folder or a run; with --freeze, tfidf or features. "
            "Or your own, as module:function.",
            "--model",
            "--backbone",
        ),
    ] = None,
    freeze: Annotated[
        bool | None, switch("--freeze", "Keep the backbone as it is, and learn only from its features.")
    ] = None,
    image_size: Annotated[
        int | None,
        option("PX", f"The side of the network's input; {defaults.IMAGE_SIZE}, or a pretrained one's own."),
    ] = None,
    steps: Annotated[int | None, option("N", f"Updates in all; {defaults.STEPS}.")] = None,
    epochs: Annotated[float | None, option("N", "Passes over the images, in place of --steps.")] = None,
    task: Annotated[
        list[str] | None,
        option("NAME", "The column to learn; the classes. With --freeze, repeat it for more."),
    ] = None,
    head: options.Head = defaults.HEAD,
    way: Annotated[int | None, option("N", f"Classes in an episode; {defaults.WAY}.")] = None,
    shot: Annotated[int | None, option("K", f"Support images of each class; {defaults.SHOT}.")] = None,
    query: Annotated[
        int | None, option("N", f"Query images of each class; {defaults.TRAINING_QUERY}, or what fits.")
    ] = None,
    batch_size: Annotated[int | None, option("N", "Images or episodes in an update, on all devices.")] = None,
    augmentation: Annotated[
        str | None,
        option("NAME", "none, shift (default if grey), shift-flip (if colour), mild, standard or hu."),
    ] = None,
    optimiser: Annotated[
        str | None,
        option("NAME", "adam (default), adamw (default to fine-tune a transformer), sgd or module:function."),
    ] = None,
    sampler: Annotated[
        str | None, option("NAME", "Chooses the training episodes: uniform (default) or module:function.")
    ] = None,
    part_options: Annotated[
        list[str] | None,
        option(
            "NAME=VALUE", "An argument of a part's factory, as in width=16; repeat it for more.", "--option"
        ),
    ] = None,
    learning_rate: Annotated[
        float | None,
        option(
            "RATE",
            f"The highest rate; {defaults.LEARNING_RATE}, or {defaults.FINE_TUNING_RATE} to fine-tune, or "
            f"{defaults.TRANSFORMER_RATE} for a transformer.",
        ),
    ] = None,
    decay_epochs: Annotated[float | None, option("N", "Divide the rate by 10 every N epochs.")] = None,
    schedule: Annotated[
        str | None, option("NAME", "constant, or cosine with a warm-up (default for a transformer).")
    ] = None,
    weight_decay: Annotated[
        float | None, option("RATE", f"Shrinks the kernels; {defaults.WEIGHT_DECAY} with adamw.")
    ] = None,
    layer_decay: Annotated[
        float | None,
        option("FACTOR", f"Transformer: a block's rate over the next one's; {defaults.LAYER_DECAY}."),
    ] = None,
    validate_every: Annotated[
        int | None, option("N", f"Steps between validations; {defaults.VALIDATE_EVERY}.")
    ] = None,
    validation_episodes: Annotated[
        int | None, option("N", f"Episodes in a validation; {defaults.VALIDATION_EPISODES}.")
    ] = None,
    draw_val: Annotated[
        bool | None, switch("--draw-val", "If the data has no 'val' split, set one aside.")
    ] = None,
    paper: Annotated[
        str | None, option("NAME", "Start from a paper's settings: tran, or Hu's cub, sun or miniimagenet.")
    ] = None,
    transductive: Annotated[
        bool | None,
        switch(
            "--transductive/--inductive", "MAML, RelationNet: normalise queries together (default) or not."
        ),
    ] = None,
    scaled: Annotated[
        bool | None,
        switch("--scaled/--unscaled", "ProtoNet: scale distances (default), or not, as published."),
    ] = None,
    first_order: Annotated[bool | None, switch("--first-order", "MAML: no second derivatives.")] = None,
    inner_steps: Annotated[
        int | None, option("N", f"MAML: steps on the support set; {defaults.INNER_STEPS}.")
    ] = None,
    inner_rate: Annotated[
        float | None, option("RATE", f"MAML: their learning rate; {defaults.INNER_RATE}.")
    ] = None,
    beta: Annotated[
        float | None, option("WEIGHT", f"APNet: the weight of the attribute loss; {defaults.BETA}.")
    ] = None,
    parts: Annotated[
        bool | None, switch("--parts/--no-parts", "APNet: use part locations; by default if there are any.")
    ] = None,
    precision: options.NetworkPrecision = options.Precision.FLOAT32,
    bfloat16: Annotated[bool | None, typer.Option("--bfloat16", hidden=True)] = None,
    skip_unreadable: options.SkipUnreadable = False,
    keep_copies: options.KeepCopies = False,
    seed: options.Seed = 0,
    attributes: options.AttributeTable = None,
    class_column: options.ClassColumn = None,
) -> None:
    """Each option of a run, once. Most have the name of a field of ``TrainSettings``."""


def with_options(*names: str) -> Callable[[Command], Command]:
    """Replaces a command's parameter ``training`` by these options, or all, and gives it their values."""
    return options.expanded("training", _declared, dict, names)


def settings_of(given: Given) -> "TrainSettings":
    """The defaults or a paper's settings, but for those that were given."""
    from jaxtask.runs import TRAN_2019, TrainSettings, hu_2023

    if (paper := given.get("paper")) is None:
        settings = TrainSettings()
    elif paper == "tran":
        settings = TRAN_2019
    else:
        shape = {name: given[name] for name in ("shot", "backbone") if given[name]}
        settings = hu_2023(given["method"], **shape, data=paper)
    for text in given.get("part_options") or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--option takes a name and its value, as in width=16, not {text!r}.")
        settings = replace(
            settings, options=settings.options | {name.strip().replace("-", "_"): value.strip()}
        )
    if given["precision"] == options.Precision.BFLOAT16:
        settings = replace(settings, bfloat16=True)
    if given["steps"] is not None:
        if given["epochs"] is not None:
            raise InputError("Give --steps or --epochs, not both.")
        settings = replace(settings, epochs=None)
    return replace(settings, **{name: given[name] for name in vars(settings) if given.get(name) is not None})


def data_source(data: str, given: Given, reading: Reading) -> "DataSource":
    """From DATA, --attributes and --class-column."""
    from jaxtask.runs import DataSource

    return DataSource(data, given["attributes"] and str(given["attributes"]), given["class_column"], reading)
