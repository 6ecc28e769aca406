"""The report of ``annotate``."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask.report.document import Figure, Report, Section, Table
from jaxtask.report.text import label

__all__ = ["annotation_report"]


if TYPE_CHECKING:
    import matplotlib.figure

    from jaxtask.studies.annotation import Annotation

_MOST_TICKS = 50
_BRIEF = {"attribute": "attribute", "mean": "mean", "spread": "spread", "most": "highest in"}
_HEADINGS = {"most": "highest in", "least": "lowest in"}


def annotation_report(
    result: "Annotation", name: str | None = None, top: int = defaults.TOP_ATTRIBUTES
) -> Report:
    """How much each attribute tells the classes of the data set ``name`` apart, and how often it is right."""
    values = result.table.set_index("class")[result.prompts["attribute"]]
    summary = pd.DataFrame(
        {
            "mean": values.mean(),
            "spread": values.std(ddof=0),
            "most": values.idxmax(),
            "least": values.idxmin(),
        }
    )
    summary = (
        summary.rename_axis("attribute").reset_index().sort_values("spread", ascending=False, kind="stable")
    )
    spread = "Spread is the standard deviation over classes. Near 0, the attribute cannot tell them apart."
    heat = Figure(
        "attributes", partial(_draw_table, values), "Each class's probability of each attribute.", (9, 9)
    )
    table = Table(summary, "attribute_summary", _BRIEF, top, bar="spread", caption=spread, headings=_HEADINGS)
    sections = [
        Section("Attributes", [table, heat]),
        Section("Against true labels", _accuracy_blocks(result.accuracy, top)),
        Section("Prompts", [Table(result.prompts, "prompts")], terminal=False),
        Section("Class table", [Table(result.table)], terminal=False),
        Section("Next", ["Save the table with --out DIR, then run: jaxtask distance DIR/attributes.csv"]),
    ]
    name = name or getattr(result, "name", "the data")
    title = f"Model-labelled attributes of the {len(values):,} classes of {name}"
    return Report("attributes", title, result.table, sections, result.notes)


def _accuracy_blocks(accuracy: pd.DataFrame, top: int) -> list[str | Table | Figure]:
    if accuracy.empty:
        return ["The data has no true labels for these attributes, so CLIP's accuracy is unknown."]
    better = int((accuracy["accuracy"] > accuracy["majority_accuracy"]).sum())
    mean = accuracy.mean(numeric_only=True)
    verdict = (
        f"Mean accuracy {mean['accuracy']:.1%}, against {mean['majority_accuracy']:.1%} for "
        f"always giving the commoner answer. CLIP beats that on {better} of {len(accuracy)} attributes."
    )
    columns = {column: column.removesuffix("_accuracy") for column in accuracy}
    caption = "AUC needs no threshold: 0.5 is chance, and 1 means that every yes is ranked above every no."
    ranked = accuracy.sort_values("auc", ascending=False, kind="stable")
    return [verdict, Table(ranked, "attribute_accuracy", columns, head=top, bar="accuracy", caption=caption)]


def _draw_table(values: pd.DataFrame, figure: "matplotlib.figure.Figure") -> None:
    axes = figure.subplots()
    image = axes.imshow(values, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    figure.colorbar(image, label="probability")
    for axis, names, rotation in ((axes.xaxis, values.columns, 90), (axes.yaxis, values.index, 0)):
        shown = np.arange(0, len(names), -(-len(names) // _MOST_TICKS))
        axis.set_ticks(shown, [label(names[place]) for place in shown], rotation=rotation, fontsize=8)
    axes.grid(False)
