"""``jaxtask train``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from jaxtask.cli import options
from jaxtask.cli.options import Format, option, switch
from jaxtask.cli.output import show


def train(
    context: typer.Context,
    data: options.Data,
    out: Annotated[Path, typer.Option("--out", file_okay=False, metavar="RUN", help="The run folder.")],
    method: Annotated[
        str,
        option(
            "NAME", "supervised (default), protonet, matchingnet, relationnet, maml, baseline++ or apnet."
        ),
    ] = "supervised",
    backbone: Annotated[
        str | None,
        option("NAME", "conv4 (default), or resnet18, 34, 50 or 101, with v2 for pre-activation."),
    ] = None,
    image_size: Annotated[int | None, option("PX", "The side of the network's input; 32.")] = None,
    steps: Annotated[int | None, option("N", "Updates in all; 1000. Raise it to extend a run.")] = None,
    epochs: Annotated[float | None, option("N", "Passes over the images, in place of --steps.")] = None,
    task: Annotated[
        str | None, option("NAME", "The column that a supervised run learns; the classes.")
    ] = None,
    way: Annotated[int | None, option("N", "Classes in an episode; 5.")] = None,
    shot: Annotated[int | None, option("K", "Support images of each class; 1.")] = None,
    query: Annotated[int | None, option("N", "Query images of each class; 16, or what fits.")] = None,
    batch_size: Annotated[int | None, option("N", "Images or episodes in an update, on all devices.")] = None,
    augmentation: Annotated[
        str | None,
        option("NAME", "none, shift (default if grey), shift-flip (if colour), standard, cub or sun."),
    ] = None,
    optimiser: Annotated[str | None, option("NAME", "adam (default) or sgd.")] = None,
    learning_rate: Annotated[float | None, option("RATE", "The first learning rate; 0.001.")] = None,
    decay_epochs: Annotated[float | None, option("N", "Divide the rate by 10 every N epochs.")] = None,
    validate_every: Annotated[int | None, option("N", "Steps between validations; 250.")] = None,
    validation_episodes: Annotated[int | None, option("N", "Episodes in a validation; 200.")] = None,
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
    inner_steps: Annotated[int | None, option("N", "MAML: steps on the support set; 5.")] = None,
    inner_rate: Annotated[float | None, option("RATE", "MAML: their learning rate; 0.01.")] = None,
    beta: Annotated[float | None, option("WEIGHT", "APNet: the weight of the attribute loss; 0.6.")] = None,
    parts: Annotated[
        bool | None, switch("--parts/--no-parts", "APNet: use part locations; by default if there are any.")
    ] = None,
    bfloat16: Annotated[bool | None, switch("--bfloat16", "Convolve in bfloat16, for GPUs and TPUs.")] = None,
    skip_unreadable: Annotated[bool | None, switch("--skip-unreadable", "Leave out damaged images.")] = None,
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
    if steps is not None and epochs is not None:
        raise ValueError("Give --steps or --epochs, not both.")
    from jaxtask.report.evaluation import training_report
    from jaxtask.studies import train as study
    from jaxtask.training import join_hosts

    if paper is None:
        settings = study.TrainSettings()
    elif paper == "tran":
        settings = study.TRAN_2019
    else:
        settings = study.hu_2023(method, shot=shot or 1, backbone=backbone or "conv4", data=paper)
    given = {name: context.params[name] for name in vars(settings) if context.params[name] is not None}
    settings = replace(settings if steps is None else replace(settings, epochs=None), **given)
    leads = True
    if distributed or (coordinator, hosts, host) != (None, None, None):
        leads = join_hosts(coordinator, hosts=hosts, host=host) == 0
    run = study.train(
        study.DataSource(data, str(attributes) if attributes else None, class_column), settings, out
    )
    if leads:
        show(training_report(run), format)
