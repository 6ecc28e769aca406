"""The report of ``pick``."""

from typing import TYPE_CHECKING

from jaxtask._core.wording import counted
from jaxtask.data.dataset import RANDOM
from jaxtask.report._content import Gallery
from jaxtask.report.document import Block, Report, Section, Table
from jaxtask.report.tables import with_excerpts

if TYPE_CHECKING:
    from jaxtask.studies.picking import Picks


def picking_report(result: "Picks", *, saved: bool = True) -> Report:
    """The sheet, what to do with it, and each picked image."""
    rows = result.rows
    where = "in picks.csv" if saved else "in the sheet that --out DIR writes, or that --format csv prints"
    steps = (
        f"Fill in the labels {where}, starting from the top, and keep the other columns. Then give the sheet "
        "to jaxtask estimate or jaxtask train as DATA. Accuracy will be measured only on the "
        f"{counted(int((rows.reason == RANDOM).sum()), 'random row')}, since the others are not a random "
        "sample. To pick more rows, give the filled sheet as --labelled, and add the new picks to it."
    )
    view = with_excerpts(rows[["row", rows.columns[1], "reason"]])
    sections = [Section("", [steps, Table(view)])]
    if result.images is not None:
        titles = [f"row {row}, {reason}" for row, reason in zip(rows.row, rows.reason, strict=True)]
        gallery: Block = Gallery(result.images, rows.row.tolist(), titles, "In the order of the sheet.")
        sections.insert(1, Section("The images", [gallery], terminal=False))
    return Report(
        "picks", f"Picked {counted(len(rows), 'row')} from {result.name}", rows, sections, result.notes
    )
