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
    out: Annotated[Path, options.folder("RUN", "The folder to save the run in.")],
    training: _training.Given,
    split: Annotated[
        str | None,
        option(
            "NAME",
            "With --freeze, the split to fit on, or 'all'. 'train' also sets test rows aside if there are "
            "none. Default: all rows that the data does not set aside.",
        ),
    ] = None,
    distributed: Annotated[
        bool, switch("--distributed", "Train across the hosts of a TPU pod, or of a Slurm or MPI job.")
    ] = False,
    coordinator: Annotated[
        str | None, option("HOST:PORT", "The address of host 0, to connect several hosts by hand.")
    ] = None,
    hosts: Annotated[int | None, option("N", "With --coordinator, the number of hosts.")] = None,
    host: Annotated[int | None, option("I", "With --coordinator, this host's number, from 0.")] = None,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Train a classifier or a few-shot method.

    Run the same command again to resume, or with more --steps to train for longer.
    """
    from jaxtask import runs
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
        show(run, format)
