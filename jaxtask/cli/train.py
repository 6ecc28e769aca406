"""``jaxtask train``."""

import logging
from pathlib import Path
from typing import Annotated

from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import _training, options
from jaxtask.cli._reading import with_reading
from jaxtask.cli.options import Format, option, switch
from jaxtask.cli.output import show


@_training.with_options()
@with_reading
def train(
    data: options.Data,
    out: Annotated[Path, options.folder("RUN", "The run folder.")],
    training: _training.Given,
    split: Annotated[
        str | None,
        option("NAME", "With --freeze: fit these rows, or all. 'train' also sets test rows aside."),
    ] = None,
    distributed: Annotated[
        bool, switch("--distributed", "Join the other hosts of a TPU pod, or of a Slurm or MPI job.")
    ] = False,
    coordinator: Annotated[str | None, option("HOST:PORT", "Or join by hand: the address of host 0,")] = None,
    hosts: Annotated[int | None, option("N", "the number of hosts,")] = None,
    host: Annotated[int | None, option("I", "and this one's number, from 0.")] = None,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Train a classifier or a few-shot method. The same command again resumes or extends it."""
    from jaxtask import runs
    from jaxtask.report.studies.evaluation import training_report
    from jaxtask.training import join_hosts

    settings = _training.settings_of({**training, "split": split})
    if not settings.few_shot and any(training[name] is not None for name in ("way", "shot", "query")):
        logging.getLogger(__name__).warning(
            "--way, --shot and --query do nothing without a few-shot --method."
        )
    leads = True
    if distributed or (coordinator, hosts, host) != (None, None, None):
        leads = join_hosts(coordinator, hosts=hosts, host=host) == 0
    run = runs.train(_training.data_source(data, training, reading), settings, out)
    if leads:
        show(training_report(run), format)
