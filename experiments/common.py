"""What the scripts for both papers share: their command line, their messages and their output."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from jaxtask.report.text import to_csv

log = logging.getLogger("jaxtask")


def command_line(description, data, *, trains=False, out_required=True, presets=True):
    """DATA, and for a script that trains, its folder and its size. Also turns on the library's messages."""
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    found = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    found.add_argument("data", help=f"the folder of {data}")
    if trains:
        found.add_argument(
            "--out", type=Path, required=out_required, help="keeps all work; repeat a command to resume"
        )
        if presets:
            found.add_argument("--preset", choices=["paper", "small"], default="small")
        found.add_argument("--backbone", help="in place of the preset's")
        found.add_argument("--image-size", type=int, help="in place of the preset's")
        found.add_argument("--steps", type=int, help="in place of the preset's")
    return found


def resized(training, arguments):
    """Training settings with what the command line gives in place of the preset's."""
    given = {
        name: value for name in ("backbone", "image_size", "steps") if (value := getattr(arguments, name))
    }
    return replace(training, **given, epochs=None if arguments.steps else training.epochs)


def publish(report, out):
    """Says a report's notes, and writes its files."""
    from jaxtask.report.folder import write

    for note in report.notes:
        log.info("note: %s", note)
    log.info("Report: %s", write(report, out))


def show(table):
    """Prints CSV, with a digit more than the papers have."""
    print(to_csv(table.round(4)), end="")
