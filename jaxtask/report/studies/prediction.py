"""The report of ``predict``."""

from typing import TYPE_CHECKING

from jaxtask.report.document import Report, Section, Table

if TYPE_CHECKING:
    from jaxtask.studies.prediction import Prediction

_MOST_ROWS = 20


def prediction_report(result: "Prediction") -> Report:
    """Each image's label; for many images, also how often each label was given and the least certain."""
    rows = result.rows
    read, failed = rows[rows.error.isna()].drop(columns="error"), rows.dropna(subset="error")
    many = len(read) > _MOST_ROWS + 1
    caption = "--format csv prints every row." * many
    sections = [Section("", [Table(read, head=_MOST_ROWS, caption=caption)])] * bool(len(read))
    if many:
        counts = read.groupby("label", as_index=False).confidence.agg(images="size", confidence="mean")
        counts = counts.sort_values("images", ascending=False, kind="stable")
        doubtful = read.nsmallest(5, "confidence")
        sections += [
            Section("Labels", [Table(counts, bar="images")]),
            Section("Least certain", [Table(doubtful)]),
        ]
    if len(failed):
        sections.append(Section("Unreadable", [Table(failed[["file", "error"]], head=5)]))
    title = f"Labelled {len(read):,} image{'s' * (len(read) != 1)}"
    return Report("predictions", title, rows, sections, result.notes)
