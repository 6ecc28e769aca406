"""What the scripts for Tran et al. share: their options, their presets, and which rows the paper counts."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))
from common import command_line, log, publish, resized, show

__all__ = ["attributes_of", "counted_split", "parser", "show", "spread", "sweep"]


def parser(description, *, trains=False):
    found = command_line(description, "CelebA, AwA2 or CUB", trains=trains)
    if trains:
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
    from jaxtask.runs import TRAN_2019, TrainSettings
    from jaxtask.studies.transfer import TransferSettings, measure_transfer

    small = TrainSettings(backbone="resnet18v2", image_size=32, epochs=5, decay_epochs=4)
    training = resized(TRAN_2019 if arguments.preset == "paper" else small, arguments)
    result = measure_transfer(
        dataset,
        TransferSettings(training, sources, targets, "sklearn" if arguments.preset == "paper" else "jax"),
        arguments.out,
        job=arguments.job,
    )
    if result.unfinished:
        log.info("Other jobs have yet to finish %d sources.", len(result.unfinished))
        sys.exit(0)
    publish(transfer_report(result), arguments.out)
    return result
