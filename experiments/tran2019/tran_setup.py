"""What the scripts for Tran et al. share: their options, their presets, and which rows the paper counts."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parent.parent))
from common import command_line, log, publish, resized, show

__all__ = ["attributes_of", "counted_split", "parser", "show", "sweep"]


def parser(description, *, trains=False, out_required=True):
    found = command_line(description, "CelebA, AwA2 or CUB", trains=trains, out_required=out_required)
    if trains:
        found.add_argument("--job", type=int, nargs=2, metavar=("I", "N"), help="do the I-th of N shares")
        found.add_argument("--sources", nargs="+", metavar="TASK", help="the attributes to train on; all")
    return found


def counted_split(dataset):
    """The paper's entropy tables count all rows of CelebA and AwA2, and the training rows of CUB."""
    return "train" if dataset.name == "CUB" else None


def attributes_of(dataset):
    return [task for task in dataset.tasks if task != dataset.class_task]


def smaller(dataset):
    """CelebA's validation rows in place of its training rows: an eighth as many, and whole identities."""
    if dataset.name != "CelebA" or "val" not in dataset.splits:
        return dataset
    splits = {"train": dataset.splits["val"], "test": dataset.splits["test"]}
    return replace(dataset, splits=splits).subset(np.concatenate(list(splits.values())))


def sweep(dataset, arguments, sources, targets, *, folder="", small_epochs=2):
    """Runs a transfer sweep and writes its report. Exits if other jobs have yet to finish."""
    from jaxtask.report.transfer import transfer_report
    from jaxtask.runs import TRAN_2019, TrainSettings
    from jaxtask.studies.transfer import TransferSettings, measure_transfer

    paper, out = arguments.preset == "paper", arguments.out / folder
    small = TrainSettings(
        epochs=small_epochs, mxnet_stem=arguments.backbone is not None, recompute_statistics=False
    )
    training = resized(TRAN_2019 if paper else small, arguments)
    result = measure_transfer(
        dataset if paper else smaller(dataset),
        TransferSettings(training, sources, targets, "sklearn" if paper else "jax"),
        out,
        job=arguments.job,
    )
    if result.unfinished:
        log.info("Other jobs have yet to finish %d sources.", len(result.unfinished))
        sys.exit(0)
    publish(transfer_report(result), out)
    return result
