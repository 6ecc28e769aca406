"""``jaxtask train``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxtask.cli import options
from jaxtask.cli.options import Format
from jaxtask.cli.output import show


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def _switch(names: str, help: str) -> Any:
    return typer.Option(names, help=help, show_default=False)


def train(
    context: typer.Context,
    data: options.Data,
    out: Annotated[Path, typer.Option("--out", file_okay=False, metavar="RUN", help="The run folder.")],
    method: Annotated[
        str,
        _option(
            "NAME", "supervised (default), protonet, matchingnet, relationnet, maml, baseline++ or apnet."
        ),
    ] = "supervised",
    backbone: Annotated[
        str | None,
        _option("NAME", "conv4 (default), or resnet18, 34, 50 or 101, with v2 for pre-activation."),
    ] = None,
    image_size: Annotated[int | None, _option("PX", "The side of the network's input; 32.")] = None,
    steps: Annotated[int | None, _option("N", "Updates in all; 1000. Raise it to extend a run.")] = None,
    epochs: Annotated[float | None, _option("N", "Passes over the images, in place of --steps.")] = None,
    task: Annotated[
        str | None, _option("NAME", "The column that a supervised run learns; the classes.")
    ] = None,
    way: Annotated[int | None, _option("N", "Classes in an episode; 5.")] = None,
    shot: Annotated[int | None, _option("K", "Support images of each class; 1.")] = None,
    query: Annotated[int | None, _option("N", "Query images of each class; 16, or what fits.")] = None,
    batch_size: Annotated[
        int | None, _option("N", "Images or episodes in an update, on all devices.")
    ] = None,
    augmentation: Annotated[
        str | None,
        _option("NAME", "none, shift (default if grey), shift-flip (if colour), standard, cub or sun."),
    ] = None,
    optimiser: Annotated[str | None, _option("NAME", "adam (default) or sgd.")] = None,
    learning_rate: Annotated[float | None, _option("RATE", "The first learning rate; 0.001.")] = None,
    decay_epochs: Annotated[float | None, _option("N", "Divide the rate by 10 every N epochs.")] = None,
    validate_every: Annotated[int | None, _option("N", "Steps between validations; 250.")] = None,
    validation_episodes: Annotated[int | None, _option("N", "Episodes in a validation; 200.")] = None,
    paper: Annotated[
        str | None, _option("NAME", "Start from a paper's settings: tran, or Hu's cub, sun or miniimagenet.")
    ] = None,
    transductive: Annotated[
        bool | None,
        _switch(
            "--transductive/--inductive", "MAML, RelationNet: normalise queries together (default) or not."
        ),
    ] = None,
    first_order: Annotated[bool | None, _switch("--first-order", "MAML: no second derivatives.")] = None,
    inner_steps: Annotated[int | None, _option("N", "MAML: steps on the support set; 5.")] = None,
    inner_rate: Annotated[float | None, _option("RATE", "MAML: their learning rate; 0.01.")] = None,
    beta: Annotated[float | None, _option("WEIGHT", "APNet: the weight of the attribute loss; 0.6.")] = None,
    parts: Annotated[
        bool | None, _switch("--parts/--no-parts", "APNet: use part locations; by default if there are any.")
    ] = None,
    bfloat16: Annotated[
        bool | None, _switch("--bfloat16", "Convolve in bfloat16, for GPUs and TPUs.")
    ] = None,
    skip_unreadable: Annotated[bool | None, _switch("--skip-unreadable", "Leave out damaged images.")] = None,
    seed: options.Seed = 0,
    attributes: options.AttributeTable = None,
    class_column: options.ClassColumn = None,
    distributed: Annotated[
        bool, _switch("--distributed", "Join the other hosts of a TPU pod, or of a Slurm or MPI job.")
    ] = False,
    coordinator: Annotated[
        str | None, _option("HOST:PORT", "Or join by hand: the address of host 0,")
    ] = None,
    hosts: Annotated[int | None, _option("N", "the number of hosts,")] = None,
    host: Annotated[int | None, _option("I", "and this one's number, from 0.")] = None,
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
