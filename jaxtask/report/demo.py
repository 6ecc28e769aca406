"""The demo's report: the label reports, cut short for the terminal, and then the test of their prediction."""

from collections.abc import Sequence
from dataclasses import replace

from jaxtask.report.document import Report, Section

_STORY = (
    "Each digit answers eleven questions, such as whether it is even or has a loop. Each question is a task. "
    "The first answers come from these labels alone, with no image and no training."
)


def predictions(reports: Sequence[Report]) -> Report:
    """The reports as one. The terminal shows only the first section of each."""
    sections = [Section("", [_STORY])]
    for report in reports:
        sections += [replace(section, terminal=not place) for place, section in enumerate(report.sections)]
    notes = tuple(note for report in reports for note in report.notes)
    return Report(
        "demo", "Predictions from the labels of 1,797 handwritten digits", reports[0].rows, sections, notes
    )


def outcome(predicted: Report, measured: Report) -> Report:
    """The whole story for the page. The terminal, which has shown the predictions, gets only the rest."""
    verdict, *details = measured.sections
    earlier = [replace(section, terminal=False) for section in predicted.sections]
    error, guessing = measured.rows[["test_error", "majority_error"]].median()
    rows = measured.rows.dropna(subset="test_error")
    spread = rows.groupby("target").test_error.agg(lambda errors: errors.max() - errors.min()).median()
    meaning = (
        f"Features learnt for one task typically got {error:.0%} of another task's test digits wrong, where "
        f"always giving its commonest label gets {guessing:.0%} wrong. They beat that in "
        f"{(rows.gain > 0).sum()} of {len(rows)} pairs, and a target's best and worst source were typically "
        f"{100 * spread:.1f} points apart. jaxtask transfer runs the same test on your own images."
    )
    sections = [
        *earlier,
        replace(verdict, title="Did the prediction hold?"),
        *details,
        Section("What does this mean?", [meaning]),
    ]
    return Report(
        "demo",
        "Handwritten digits: prediction and outcome",
        measured.rows,
        sections,
        (*predicted.notes, *measured.notes),
    )
