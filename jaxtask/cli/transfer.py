"""``jaxtask transfer``."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from jaxtask.cli import options
from jaxtask.cli.options import Format, option, switch
from jaxtask.cli.output import show


def transfer(
    context: typer.Context,
    data: options.Data,
    out: Annotated[
        Path,
        typer.Option("--out", file_okay=False, metavar="RUN", help="Keeps networks, results and the report."),
    ],
    source: Annotated[
        list[str] | None, option("TASK", "A task to train on; repeat it for more. All.")
    ] = None,
    target: Annotated[
        list[str] | None,
        option("TASK", "A task to transfer to; repeat it for more. All of up to 20 classes."),
    ] = None,
    backbone: Annotated[str | None, option("NAME", "conv4 (default), resnet18v2, or as for train.")] = None,
    image_size: Annotated[int | None, option("PX", "The side of the network's input; 32.")] = None,
    steps: Annotated[int | None, option("N", "Updates of each network; 1000.")] = None,
    epochs: Annotated[float | None, option("N", "Passes over the images, in place of --steps.")] = None,
    batch_size: Annotated[int | None, option("N", "Images in an update; 64.")] = None,
    augmentation: Annotated[str | None, option("NAME", "none, shift, shift-flip, or as for train.")] = None,
    optimiser: Annotated[str | None, option("NAME", "adam (default) or sgd.")] = None,
    learning_rate: Annotated[float | None, option("RATE", "The first learning rate; 0.001.")] = None,
    decay_epochs: Annotated[float | None, option("N", "Divide the rate by 10 every N epochs.")] = None,
    paper: Annotated[bool, switch("--paper", "Start from Tran et al.'s network and schedule.")] = False,
    bfloat16: Annotated[bool | None, switch("--bfloat16", "Convolve in bfloat16, for GPUs and TPUs.")] = None,
    skip_unreadable: Annotated[bool | None, switch("--skip-unreadable", "Leave out damaged images.")] = None,
    job: Annotated[str, option("I/N", "Do only the I-th of N shares of the sources, as in 2/8.")] = "1/1",
    seed: options.Seed = 0,
    attributes: options.AttributeTable = None,
    class_column: options.ClassColumn = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Train on sources, transfer by SVM, and see if the labels predicted the outcome.

    The same command again resumes it, and may add sources and targets.
    """
    if steps is not None and epochs is not None:
        raise ValueError("Give --steps or --epochs, not both.")
    if not (share := re.fullmatch(r"(\d+)/(\d+)", job)):
        raise ValueError(f"--job takes the form I/N, as in 2/8, not {job!r}.")
    from jaxtask.report.transfer import transfer_report
    from jaxtask.studies.train import TRAN_2019, DataSource, TrainSettings
    from jaxtask.studies.transfer import TransferSettings, measure_transfer

    training = TRAN_2019 if paper else TrainSettings()
    given = {name: value for name in vars(training) if (value := context.params.get(name)) is not None}
    training = replace(training if steps is None else replace(training, epochs=None), **given)
    result = measure_transfer(
        DataSource(data, str(attributes) if attributes else None, class_column),
        TransferSettings(training, source or None, target or None),
        out,
        job=(int(share[1]), int(share[2])),
    )
    show(transfer_report(result), format, None if result.unfinished else out)
