"""``jaxtask demo``."""

from pathlib import Path
from typing import Annotated

from jaxtask.cli import options
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import answer, say, show

_STEPS = 250


def demo(
    out: Annotated[Path, options.folder("DIR", "The folder for the report.")] = Path("jaxtask-demo"),
    steps: Annotated[int, option("N", "The number of training steps per network.")] = _STEPS,
    seed: options.Seed = 0,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """See jaxtask at work on handwritten digits, offline.

    It predicts the accuracy of several tasks and which of them transfer to which, then checks both
    predictions.
    """
    from jaxtask.data import digits
    from jaxtask.report.demo import outcome, predictions
    from jaxtask.studies import demo as study
    from jaxtask.studies.labels import measure_transferability

    out.mkdir(parents=True, exist_ok=True)
    dataset = digits()
    estimated = study.check_estimates(dataset, seed)
    expected = measure_transferability(dataset, sources=study.SOURCES, split="train", rank_by="entropy")
    predicted = predictions(estimated, len(dataset.labels), expected)
    if format is Format.TABLE:
        answer(predicted.formatted() + "\n")
    say(f"Now the test: training a network on each of {len(study.SOURCES)} tasks, to transfer to the others.")
    show(outcome(predicted, study.check_sources(dataset, steps, seed)), format, out)
