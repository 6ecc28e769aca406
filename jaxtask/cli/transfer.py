"""``jaxtask transfer``."""

import re
from pathlib import Path
from typing import Annotated

import typer

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask.cli import _training, options
from jaxtask.cli.options import Format, option, switch
from jaxtask.cli.output import show


def transfer(
    context: typer.Context,
    data: options.Data,
    out: Annotated[
        Path,
        options.folder("RUN", "Keeps networks, results and the report."),
    ],
    source: Annotated[
        list[str] | None, option("TASK", "A task to train on; repeat it for more. All.")
    ] = None,
    target: Annotated[
        list[str] | None,
        option("TASK", "A task to transfer to; repeat it for more. All of up to 20 classes."),
    ] = None,
    backbone: _training.Backbone = None,
    image_size: _training.ImageSize = None,
    steps: Annotated[int | None, option("N", f"Updates of each network; {defaults.STEPS}.")] = None,
    epochs: _training.Epochs = None,
    batch_size: Annotated[int | None, option("N", f"Images in an update; {defaults.BATCH}.")] = None,
    augmentation: _training.Augmentation = None,
    optimiser: _training.Optimiser = None,
    learning_rate: _training.LearningRate = None,
    decay_epochs: _training.DecayEpochs = None,
    paper: Annotated[bool, switch("--paper", "Start from Tran et al.'s network and schedule.")] = False,
    bfloat16: _training.Bfloat16 = None,
    skip_unreadable: _training.SkipUnreadable = False,
    job: Annotated[str, option("I/N", "Do only the I-th of N shares of the sources, as in 2/8.")] = "1/1",
    seed: options.Seed = 0,
    attributes: options.AttributeTable = None,
    class_column: options.ClassColumn = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Train on sources, transfer by SVM, and see if the labels predicted the outcome.

    The same command again resumes it, and may add sources and targets.
    """
    if not (share := re.fullmatch(r"(\d+)/(\d+)", job)):
        raise InputError(f"--job takes the form I/N, as in 2/8, not {job!r}.")
    from jaxtask.report.transfer import transfer_report
    from jaxtask.runs import TRAN_2019, TrainSettings
    from jaxtask.studies.transfer import TransferSettings, measure_transfer

    training = _training.overridden(TRAN_2019 if paper else TrainSettings(), context.params)
    result = measure_transfer(
        _training.data_source(context.params),
        TransferSettings(training, source or None, target or None),
        out,
        job=(int(share[1]), int(share[2])),
    )
    show(transfer_report(result), format, None if result.unfinished else out)
