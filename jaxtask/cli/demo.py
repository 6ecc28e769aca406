"""``jaxtask demo``."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from jaxtask.cli import options
from jaxtask.cli.options import Format, option
from jaxtask.cli.output import answer, say, show

_STEPS = 250
_SOURCES = ("even", "prime", "five or more", "has a loop", "only straight lines", "is zero")


def demo(
    out: Annotated[Path, options.folder("DIR", "Where the report goes.")] = Path("jaxtask-demo"),
    steps: Annotated[int, option("N", f"Updates of each network; {_STEPS}.")] = _STEPS,
    seed: options.Seed = 0,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Predict from labels, train, and see if it held. Offline."""
    from jaxtask.data import digits
    from jaxtask.report.demo import outcome, predictions
    from jaxtask.report.distance import distance_report
    from jaxtask.report.labels import hardness_report, transferability_report
    from jaxtask.report.terminal import to_text
    from jaxtask.studies.distance import DistanceSettings, measure_distance
    from jaxtask.studies.labels import measure_hardness, measure_transferability

    out.mkdir(parents=True, exist_ok=True)
    dataset = digits()
    few_shot = DistanceSettings(train_classes=tuple("01234"), way=3, explain=1, seed=seed)
    reports = [
        hardness_report(measure_hardness(dataset), top=3),
        transferability_report(measure_transferability(dataset), top=4),
        distance_report(measure_distance(dataset, few_shot), top=3),
    ]
    predicted = predictions(reports)
    if format is Format.TABLE:
        answer(to_text(predicted) + "\n")

    say(f"Now the test: {len(_SOURCES)} networks learn a task each, and lend their features to the rest.")
    from jaxtask.report.transfer import transfer_report
    from jaxtask.runs import TrainSettings
    from jaxtask.studies.transfer import TransferSettings, measure_transfer

    # At the usual rate so short a run leaves the features much as they began, whatever the source.
    training = TrainSettings(
        image_size=16, steps=steps, learning_rate=0.03, batch_size=32, augmentation="none", seed=seed
    )
    with TemporaryDirectory(prefix="jaxtask-demo-") as folder:
        measured = measure_transfer(dataset, TransferSettings(training, _SOURCES), folder)
    show(outcome(predicted, transfer_report(measured)), format, out)
