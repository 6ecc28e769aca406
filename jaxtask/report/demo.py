"""The demo's report: two predictions, each with its check."""

from dataclasses import replace

import pandas as pd

from jaxtask.report.document import Report, Section, Table
from jaxtask.report.transfer import transfer_report
from jaxtask.studies.labels import Transferability
from jaxtask.studies.transfer import Transfer

_STORY = "Each image is labelled for eleven tasks, such as whether its digit is even or has a loop."


def predictions(estimated: pd.DataFrame, rows: int, expected: Transferability) -> Report:
    """The estimate with its check, and the sources that the labels recommend."""
    pilot, held = estimated.rows.max(), estimated.measured.between(estimated.low, estimated.high)
    off, guessed = (
        100 * (estimated[x] - estimated.measured).abs().mean() for x in ("accuracy", "majority_accuracy")
    )
    verdict = (
        f"From each of {estimated.pilot.max()} samples of {pilot} labelled digits, jaxtask estimated the "
        f"accuracy of a classifier on their pixels. Checked on the other {rows - pilot:,} digits, the "
        f"estimates were off by {off:.1f} points on average; the majority class's accuracy, as a guess, was "
        f"off by {guessed:.1f}. Of the {len(held)} intervals, {held.mean():.0%} held the measured accuracy."
    )
    means = Table(
        estimated.assign(held=held).groupby("task", sort=False, as_index=False).mean(numeric_only=True),
        columns={"task": "task", "{accuracy:.1%}": "estimate", "{low:.1%} to {high:.1%}": "90% interval"}
        | {"{measured:.1%}": "measured", "{held:.0%}": "intervals that held"},
        caption="Means over the samples.",
    )
    best = Table(
        expected.pairs.drop_duplicates("target").sort_values("explained", ascending=False).round(3),
        columns={"target": "target", "source": "predicted source"}
        | {"hardness": "H(Y)", "conditional_entropy": "H(Y|Z)"},
        head=5,
        caption="Predicted from the training labels alone. H(Y) is the entropy of the target's labels, in "
        "nats, and H(Y|Z) is what remains once the source's label is known. The predicted source leaves the "
        "least.",
    )
    sections = [
        Section("", [_STORY]),
        Section("What accuracy can I reach?", [verdict, means]),
        Section("What transfers to what?", [best]),
    ]
    return Report("demo", f"Predictions for {rows:,} handwritten digits", estimated, sections)


def outcome(predicted: Report, transfer: Transfer) -> Report:
    """The whole story for the page. The terminal, which has shown the predictions, gets only the verdict."""
    measured = transfer_report(transfer)
    best, verdict, *details = measured.sections
    sections = [
        *(replace(section, terminal=False) for section in predicted.sections),
        replace(verdict, title="Did the prediction hold?"),
        *(replace(section, terminal=False) for section in (best, *details)),
        Section("All estimates", [Table(predicted.rows, "demo-estimate", level=90)], terminal=False),
        Section("", ["jaxtask estimate and jaxtask transfer do the same on your own images."]),
    ]
    return Report(
        "demo", "Handwritten digits: prediction and outcome", measured.rows, sections, measured.notes
    )
