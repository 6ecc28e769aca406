"""The report of ``annotate``."""

from functools import partial

import pandas as pd

from jaxtask._core import defaults
from jaxtask.report.document import Block, Figure, Report, Section, Table
from jaxtask.report.figures import draw_shares
from jaxtask.studies.annotation import Annotation

__all__ = ["annotation_report"]


def annotation_report(
    result: Annotation, name: str | None = None, top: int = defaults.TOP_ATTRIBUTES
) -> Report:
    """How much each attribute tells the classes of the data set ``name`` apart, and how often it is right."""
    values = result.table.set_index("class")[result.prompts["attribute"]].rename_axis(columns="attribute")
    summary = pd.DataFrame(
        {
            "mean": values.mean(),
            "spread": values.std(ddof=0),
            "most": values.idxmax(),
            "least": values.idxmin(),
        }
    )
    table = Table(
        summary.reset_index().sort_values("spread", ascending=False, kind="stable"),
        "attribute_summary",
        {"attribute": "attribute", "mean": "mean", "spread": "spread", "most": "highest in"},
        head=top,
        bar="spread",
        caption="Spread is the standard deviation over classes. Near 0, the attribute cannot tell them "
        "apart.",
        headings={"most": "highest in", "least": "lowest in"},
    )
    draw = partial(draw_shares, values, "probability")
    heat_map = Figure("attributes", draw, "Each class's probability of each attribute.", (9, 9))
    sections = [
        Section("Attributes", [table, heat_map]),
        Section("Against true labels", _accuracy(result.accuracy, top)),
        Section("Prompts", [Table(result.prompts, "prompts")], terminal=False),
        Section("Class table", [Table(result.table)], terminal=False),
        Section("Next", ["Save the table with --out DIR, then run: jaxtask distance DIR/attributes.csv"]),
    ]
    title = f"Model-labelled attributes of the {len(values):,} classes of {name or result.name}"
    return Report("attributes", title, result.table, sections, result.notes)


def _accuracy(rows: pd.DataFrame, top: int) -> list[Block]:
    if rows.empty:
        return ["The data has no true labels for these attributes, so CLIP's accuracy is unknown."]
    verdict = (
        f"Mean accuracy {rows.accuracy.mean():.1%}, against {rows.majority_accuracy.mean():.1%} for always "
        f"giving the commoner answer. CLIP beats that on {(rows.accuracy > rows.majority_accuracy).sum()} of "
        f"{len(rows)} attributes."
    )
    columns = {column: column.removesuffix("_accuracy") for column in rows.columns}
    caption = "AUC needs no threshold: 0.5 is chance, and 1 means that every yes is ranked above every no."
    ranked = rows.sort_values("auc", ascending=False, kind="stable")
    return [verdict, Table(ranked, "attribute_accuracy", columns, head=top, bar="accuracy", caption=caption)]
