"""``jaxtask transfer``."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import _training, options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import show


@_training.with_options(
    *(
        "backbone",
        "freeze",
        "image_size",
        "steps",
        "epochs",
        "batch_size",
        "augmentation",
        "optimiser",
        "learning_rate",
    ),
    *(
        "decay_epochs",
        "precision",
        "bfloat16",
        "skip_unreadable",
        "keep_copies",
        "seed",
        "attributes",
        "class_column",
    ),
)
@with_reading
def transfer(
    data: options.Data,
    out: Annotated[
        Path,
        options.folder("RUN", "The folder for the networks, the results and the report."),
    ],
    training: _training.Given,
    source: Annotated[
        list[str] | None, option("TASK", "A task to train on. Repeat it for more. Default: all.")
    ] = None,
    target: Annotated[
        list[str] | None,
        option("TASK", "A task to transfer to. Repeat it for more. Default: all with at most 20 classes."),
    ] = None,
    paper: Annotated[
        Literal["tran"] | None, typer.Option(help="Start from Tran et al.'s network, schedule and SVM.")
    ] = None,
    svm: Annotated[
        Literal["jax", "sklearn"] | None,
        typer.Option(
            help="The SVM solver: jax fits all targets at once, and sklearn uses LinearSVC. "
            f"Default: {defaults.SVM}, or sklearn with --paper."
        ),
    ] = None,
    job: Annotated[
        str, option("I/N", "Divide the sources among N jobs, and run only job I, as in 2/8.")
    ] = "1/1",
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Train networks to check the predicted transferability.

    It trains a network on each source task, and fits an SVM on its embeddings for each target task. Run the
    same command again to resume, or to add sources and targets.
    """
    if not (share := re.fullmatch(r"(\d+)/(\d+)", job)):
        raise InputError(f"--job takes the form I/N, as in 2/8, not {job!r}.")
    from jaxtask.studies.transfer import TransferSettings, measure_transfer

    network = _training.settings_of({**training, "paper": paper})
    result = measure_transfer(
        _training.data_source(data, training, reading),
        TransferSettings(
            network, source or None, target or None, svm or ("sklearn" if paper else defaults.SVM)
        ),
        out,
        job=(int(share[1]), int(share[2])),
        workers=workers,
        scheduler=scheduler,
    )
    show(result, format, None if result.unfinished else out)
