"""The report of ``pick``."""

from typing import TYPE_CHECKING

from jaxtask._core.wording import counted, listing
from jaxtask.data.dataset import RANDOM
from jaxtask.report._content import Gallery
from jaxtask.report.document import Report, Section, Table
from jaxtask.report.tables import with_excerpts

if TYPE_CHECKING:
    from jaxtask.studies.picking import Picks


def picking_report(result: "Picks", *, saved: bool = True) -> Report:
    """The sheet, what to do with it, and each picked image."""
    rows, name = result.rows, "picks.csv" if result.combined is None else "combined.csv"
    where = f"in {name}" if saved else f"in the sheet {name}, which --out DIR writes"
    steps = [f"Fill in the labels {where}. Start from the top, and keep the other columns."]
    if result.combined is not None:
        earlier = result.combined[len(rows) :]
        labels = listing(sorted({*earlier[rows.columns[rows.isna().all()]].melt().value.dropna()}))
        steps.append(
            f"Below the picks are the {counted(len(earlier), 'row')} labelled earlier. Spell each label as "
            f"they do: {labels}."
        )
    steps.append(
        "Then give the sheet as DATA to jaxtask estimate or jaxtask train, or as --labelled to pick more. "
        f"Of these picks, only the {counted(int((rows.reason == RANDOM).sum()), 'random row')} will count "
        "towards the measured accuracy, since the others are not a random sample."
    )
    sections = [Section("", [" ".join(steps)])]
    if result.images is not None:
        titles = [f"row {row}, {reason}" for row, reason in zip(rows.row, rows.reason, strict=True)]
        gallery = Gallery(result.images, rows.row.tolist(), titles, "In the order of the sheet.")
        sections.append(Section("The images", [gallery], terminal=False))
    sections.append(Section("The picks", [Table(with_excerpts(rows[["row", rows.columns[1], "reason"]]))]))
    if result.combined is not None:
        sheet = Table(result.combined, "combined", caption="The picks, and the rows labelled earlier.")
        sections.append(Section("The sheet to fill in", [sheet], terminal=False))
    return Report(
        "picks", f"Picked {counted(len(rows), 'row')} from {result.name}", rows, sections, result.notes
    )
