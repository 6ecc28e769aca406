"""``jaxtask train``."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from jaxtask._core import defaults
from jaxtask.cli import _training, options
from jaxtask.cli.options import Format, option, switch
from jaxtask.cli.output import show


def train(
    context: typer.Context,
    data: options.Data,
    out: Annotated[Path, options.folder("RUN", "The run folder.")],
    method: Annotated[
        str,
        option(
            "NAME",
            f"{defaults.METHOD} (default), or a few-shot one such as protonet, matchingnet, "
            "relationnet, maml, baseline++ or apnet.",
        ),
    ] = defaults.METHOD,
    backbone: _training.Backbone = None,
    image_size: _training.ImageSize = None,
    steps: Annotated[
        int | None, option("N", f"Updates in all; {defaults.STEPS}. Raise it to extend a run.")
    ] = None,
    epochs: _training.Epochs = None,
    task: Annotated[
        str | None, option("NAME", "The column that a supervised run learns; the classes.")
    ] = None,
    way: Annotated[int | None, option("N", f"Classes in an episode; {defaults.WAY}.")] = None,
    shot: Annotated[int | None, option("K", f"Support images of each class; {defaults.SHOT}.")] = None,
    query: Annotated[
        int | None, option("N", f"Query images of each class; {defaults.TRAINING_QUERY}, or what fits.")
    ] = None,
    batch_size: Annotated[int | None, option("N", "Images or episodes in an update, on all devices.")] = None,
    augmentation: _training.Augmentation = None,
    optimiser: _training.Optimiser = None,
    learning_rate: _training.LearningRate = None,
    decay_epochs: _training.DecayEpochs = None,
    validate_every: Annotated[
        int | None, option("N", f"Steps between validations; {defaults.VALIDATE_EVERY}.")
    ] = None,
    validation_episodes: Annotated[
        int | None, option("N", f"Episodes in a validation; {defaults.VALIDATION_EPISODES}.")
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
    bfloat16: _training.Bfloat16 = None,
    skip_unreadable: _training.SkipUnreadable = False,
    seed: options.Seed = 0,
    attributes: options.AttributeTable = None,
    class_column: options.ClassColumn = None,
    distributed: Annotated[
        bool, switch("--distributed", "Join the other hosts of a TPU pod, or of a Slurm or MPI job.")
    ] = False,
    coordinator: Annotated[str | None, option("HOST:PORT", "Or join by hand: the address of host 0,")] = None,
    hosts: Annotated[int | None, option("N", "the number of hosts,")] = None,
    host: Annotated[int | None, option("I", "and this one's number, from 0.")] = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Train a classifier or a few-shot method. The same command again resumes it."""
    from jaxtask import runs
    from jaxtask.report.evaluation import training_report
    from jaxtask.training import join_hosts

    if paper is None:
        settings = runs.TrainSettings()
    elif paper == "tran":
        settings = runs.TRAN_2019
    else:
        settings = runs.hu_2023(
            method, shot=shot or defaults.SHOT, backbone=backbone or defaults.BACKBONE, data=paper
        )
    settings = _training.overridden(settings, context.params)
    if not settings.few_shot and (way, shot, query) != (None, None, None):
        logging.getLogger(__name__).warning(
            "--way, --shot and --query do nothing without a few-shot --method."
        )
    leads = True
    if distributed or (coordinator, hosts, host) != (None, None, None):
        leads = join_hosts(coordinator, hosts=hosts, host=host) == 0
    run = runs.train(_training.data_source(context.params), settings, out)
    if leads:
        show(training_report(run), format)
