"""What the scripts for Tran et al. share: their command line, their presets, and which rows the paper counts."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from jaxtask.report.folder import write
from jaxtask.report.tables import to_csv


def parser(description, *, trains=False):
    """DATA, and for a script that trains, its folder and its size."""
    found = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    found.add_argument("data", help="the folder of CelebA, AwA2 or CUB")
    if trains:
        found.add_argument(
            "--out", type=Path, required=True, help="keeps all work; repeat a command to resume"
        )
        found.add_argument("--preset", choices=["paper", "small"], default="small")
        found.add_argument("--backbone", help="in place of the preset's")
        found.add_argument("--image-size", type=int, help="in place of the preset's")
        found.add_argument("--steps", type=int, help="in place of the preset's epochs")
        found.add_argument("--job", type=int, nargs=2, metavar=("I", "N"), help="do the I-th of N shares")
    return found


def counted_split(dataset):
    """The paper's entropy tables count all rows of CelebA and AwA2, and the training rows of CUB."""
    return "train" if dataset.name == "CUB" else None


def attributes_of(dataset):
    return [task for task in dataset.tasks if task != dataset.class_task]


def spread(tasks, arguments, count=6):
    """All the tasks at the paper's size, and otherwise a few from along the list."""
    return tasks if arguments.preset == "paper" else tasks[:: max(1, len(tasks) // count)][:count]


def sweep(dataset, arguments, sources, targets):
    """Runs a transfer sweep and writes its report. Exits if other jobs have yet to finish."""
    from jaxtask.report.transfer import transfer_report
    from jaxtask.studies.train import TRAN_2019, TrainSettings
    from jaxtask.studies.transfer import TransferSettings, measure_transfer

    logging.basicConfig(format="%(message)s")
    log = logging.getLogger("jaxtask")
    log.setLevel(logging.INFO)
    small = TrainSettings(backbone="resnet18v2", image_size=32, epochs=5, decay_epochs=4)
    training = TRAN_2019 if arguments.preset == "paper" else small
    given = {
        name: value for name in ("backbone", "image_size", "steps") if (value := getattr(arguments, name))
    }
    training = replace(training, **given, epochs=None if arguments.steps else training.epochs)
    result = measure_transfer(
        dataset, TransferSettings(training, sources, targets), arguments.out, job=arguments.job
    )
    for note in result.notes:
        log.info("note: %s", note)
    if result.unfinished:
        raise SystemExit(0)
    log.info("Report: %s", write(transfer_report(result), arguments.out))
    return result


def show(table):
    """Prints CSV, with a digit more than the paper has."""
    print(to_csv(table.round(4)), end="")
