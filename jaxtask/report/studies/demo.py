"""The demo's report: two predictions, each with its check."""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from jaxtask.report.document import Report, Section, Table
from jaxtask.report.studies.transfer import transfer_report

if TYPE_CHECKING:
    from jaxtask.studies.labels import Transferability
    from jaxtask.studies.transfer import Transfer

_STORY = "Each digit answers eleven questions, such as whether it is even or has a loop. Each is a task."


def predictions(estimated: pd.DataFrame, rows: int, expected: "Transferability") -> Report:
    """The estimate with its check, and the sources that the labels recommend."""
    pilot, held = estimated.rows.max(), estimated.measured.between(estimated.low, estimated.high)
    off, guessed = (
        100 * (estimated[x] - estimated.measured).abs().mean() for x in ("accuracy", "majority_accuracy")
    )
    verdict = (
        f"From each of {estimated.pilot.max()} pilots of {pilot} digits, jaxtask estimated the accuracy of a "
        f"head on their pixels. On the other {rows - pilot:,} digits it was off by {off:.1f} points "
        f"on average, where the majority class is off by {guessed:.1f}. "
        f"Of its {len(held)} 90% intervals, {held.mean():.0%} held."
    )
    means = estimated.assign(held=held).groupby("task", sort=False).mean(numeric_only=True)
    view = means.map("{:.1%}".format).assign(held=means.held.map("{:.0%}".format)).reset_index()
    columns = {
        "task": "task",
        "accuracy": "estimate",
        "low": "low",
        "high": "high",
        "measured": "measured",
        "held": "held",
    }
    best = expected.pairs.drop_duplicates("target").sort_values("explained", ascending=False).round(3)
    names = {
        "target": "target",
        "source": "predicted source",
        "hardness": "H(Y)",
        "conditional_entropy": "H(Y|Z)",
    }
    caption = "From the training labels alone: the source that leaves least of each target unknown, in nats."
    sections = [
        Section("", [_STORY]),
        Section(
            "What accuracy can I reach?",
            [verdict, Table(view, None, columns, caption="Means over the pilots.")],
        ),
        Section("What transfers to what?", [Table(best, None, names, head=5, caption=caption)]),
    ]
    return Report("demo", f"Predictions for {rows:,} handwritten digits", estimated, sections)


def outcome(predicted: Report, transfer: "Transfer") -> Report:
    """The whole story for the page. The terminal, which has shown the predictions, gets only the verdict."""
    measured = transfer_report(transfer)
    verdict, *details = measured.sections
    sections = [
        *(replace(section, terminal=False) for section in predicted.sections),
        replace(verdict, title="Did the prediction hold?"),
        *(replace(section, terminal=False) for section in details),
        Section("All estimates", [Table(predicted.rows, "demo-estimate")], terminal=False),
        Section("", ["jaxtask estimate and jaxtask transfer do the same on your own images."]),
    ]
    return Report(
        "demo", "Handwritten digits: prediction and outcome", measured.rows, sections, measured.notes
    )
