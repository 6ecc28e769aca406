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
            "The training method: supervised, a few-shot method (protonet, matchingnet, relationnet, maml, "
            "baseline++ or apnet), or your own as module:function.",
        ),
    ] = defaults.METHOD,
    backbone: Annotated[
        str | None,
        option(
            "NAME",
            "The backbone. To train from scratch: conv4, resnet18, resnet34, resnet50 or resnet101 (add v2 "
            "for pre-activation), or your own as module:function. To start from pretrained weights: a "
            "Hugging Face name, a folder of weights or a run. With --freeze, also tfidf or a file of "
            f"embeddings. Default: {defaults.BACKBONE}.",
            "--model",
            "--backbone",
        ),
    ] = None,
    freeze: Annotated[
        bool | None, switch("--freeze", "Freeze the backbone, and learn only from its embeddings.")
    ] = None,
    image_size: Annotated[
        int | None,
        option(
            "PX",
            f"The input's width and height. Default: {defaults.IMAGE_SIZE}, or a pretrained model's own.",
        ),
    ] = None,
    steps: Annotated[
        int | None, option("N", f"The total number of training steps. Default: {defaults.STEPS}.")
    ] = None,
    epochs: Annotated[float | None, option("N", "Train for this many epochs instead of --steps.")] = None,
    task: Annotated[
        list[str] | None,
        option(
            "NAME",
            "The label column to learn. With --freeze, repeat it for more. Default: the class column, "
            "or the folder names.",
        ),
    ] = None,
    head: options.Head = defaults.HEAD,
    way: Annotated[
        int | None, option("N", f"The number of classes in an episode. Default: {defaults.WAY}.")
    ] = None,
    shot: Annotated[
        int | None, option("K", f"The number of support images per class. Default: {defaults.SHOT}.")
    ] = None,
    query: Annotated[
        int | None,
        option(
            "N",
            f"The number of query images per class. Default: {defaults.TRAINING_QUERY}, or fewer for small "
            "classes.",
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        option(
            "N",
            f"The number of images or episodes per step, over all devices. Default: {defaults.BATCH} images "
            "(16 for baseline++), or 1 episode (4 for maml).",
        ),
    ] = None,
    augmentation: Annotated[
        str | None,
        option(
            "NAME",
            "The data augmentation: none, shift, shift-flip, crop-flip, mild, standard or hu. Default: "
            "shift-flip for colour images, shift for grey ones.",
        ),
    ] = None,
    optimiser: Annotated[
        str | None,
        option(
            "NAME",
            "The optimiser: adam, adamw, sgd, or your own as module:function. Default: adam, or adamw to "
            "fine-tune a transformer.",
        ),
    ] = None,
    sampler: Annotated[
        str | None,
        option(
            "NAME", "How to draw training episodes: uniform, or your own module:function. Default: uniform."
        ),
    ] = None,
    part_options: Annotated[
        list[str] | None,
        option(
            "NAME=VALUE",
            "An argument for the function that builds a method, backbone, sampler or optimiser, such as "
            "width=16. Repeat it for more.",
            "--option",
        ),
    ] = None,
    learning_rate: Annotated[
        float | None,
        option(
            "RATE",
            f"The peak learning rate. Default: {defaults.LEARNING_RATE} from scratch, "
            f"{defaults.FINE_TUNING_RATE} to fine-tune, or {defaults.TRANSFORMER_RATE} to fine-tune a "
            "transformer.",
        ),
    ] = None,
    decay_epochs: Annotated[
        float | None, option("N", "Divide the learning rate by 10 every N epochs.")
    ] = None,
    schedule: Annotated[
        str | None,
        option(
            "NAME",
            "The learning rate schedule: constant, or cosine with a warm-up. Default: constant, or cosine to "
            "fine-tune a transformer.",
        ),
    ] = None,
    weight_decay: Annotated[
        float | None,
        option("RATE", f"The weight decay. Default: {defaults.WEIGHT_DECAY} with adamw, otherwise none."),
    ] = None,
    layer_decay: Annotated[
        float | None,
        option(
            "FACTOR",
            "When fine-tuning a transformer, each block's learning rate is this factor times that of the "
            f"block above. Default: {defaults.LAYER_DECAY}.",
        ),
    ] = None,
    validate_every: Annotated[
        int | None,
        option("N", f"The number of steps between validations. Default: {defaults.VALIDATE_EVERY}."),
    ] = None,
    validation_episodes: Annotated[
        int | None,
        option("N", f"The number of episodes per validation. Default: {defaults.VALIDATION_EPISODES}."),
    ] = None,
    draw_val: Annotated[
        bool | None, switch("--draw-val", "Set aside a validation split if the data has none.")
    ] = None,
    paper: Annotated[
        str | None,
        option(
            "NAME",
            "Start from a paper's settings: tran (Tran et al.), or cub, sun or miniimagenet (Hu et al.).",
        ),
    ] = None,
    transductive: Annotated[
        bool | None,
        switch(
            "--transductive/--inductive",
            "Whether MAML and RelationNet normalise an episode's queries together. Default: transductive.",
        ),
    ] = None,
    scaled: Annotated[
        bool | None,
        switch(
            "--scaled/--unscaled",
            "Whether ProtoNet scales its distances to learn faster; its paper does not. Default: scaled.",
        ),
    ] = None,
    first_order: Annotated[
        bool | None, switch("--first-order", "Use first-order MAML, without second derivatives.")
    ] = None,
    inner_steps: Annotated[
        int | None,
        option("N", f"The number of MAML's steps on the support set. Default: {defaults.INNER_STEPS}."),
    ] = None,
    inner_rate: Annotated[
        float | None,
        option("RATE", f"MAML's learning rate on the support set. Default: {defaults.INNER_RATE}."),
    ] = None,
    beta: Annotated[
        float | None, option("WEIGHT", f"The weight of APNet's attribute loss. Default: {defaults.BETA}.")
    ] = None,
    parts: Annotated[
        bool | None,
        switch(
            "--parts/--no-parts", "Whether APNet uses part locations. Default: yes, if the data has them."
        ),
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
