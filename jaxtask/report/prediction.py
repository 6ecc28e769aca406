"""The reports that list new rows: their predictions, their embeddings, or those to label."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from jaxtask._core.errors import counted, listing
from jaxtask.classify.prediction import SAMPLE
from jaxtask.data.dataset import RANDOM
from jaxtask.report.document import Gallery, Report, Section, Table
from jaxtask.report.text import with_excerpts

if TYPE_CHECKING:
    from jaxtask.studies.embedding import Embedding
    from jaxtask.studies.picking import Picks
    from jaxtask.studies.prediction import Prediction

__all__ = ["prediction_report"]

_MOST_ROWS = 20
_MOST_IMAGES = 24


def embedding_report(result: "Embedding") -> Report:
    """Its rows say which input each row of the file belongs to."""
    title = f"Wrote {counted(len(result.rows), 'embedding')} of size {result.width:,} to {result.path}"
    use = f"To use it, give it as --model. Keep {result.path}.rows.json beside it, which identifies its rows."
    return Report("embedding", title, result.rows, [Section("", [use])], result.notes)


def picking_report(result: "Picks") -> Report:
    """The sheet, what to do with it, and each picked image."""
    rows, name, spelling = result.rows, "picks.csv", ""
    sections = [Section("The picks", [Table(with_excerpts(rows[["row", rows.columns[1], "reason"]]))])]
    if result.images is not None:
        titles = [f"row {row.row}, {row.reason}" for row in rows.itertuples()]
        gallery = Gallery(result.images, rows.row.tolist(), titles, "In the order of the sheet.")
        sections.insert(0, Section("The images", [gallery], terminal=False))
    if result.combined is not None:
        name, earlier = "combined.csv", result.combined[len(rows) :]
        labels = listing(sorted({*earlier[rows.columns[rows.isna().all()]].melt().value.dropna()}))
        spelling = (
            f"Below the picks are the {counted(len(earlier), 'row')} labelled earlier. Spell each label as "
            f"they do: {labels}. "
        )
        sheet = Table(result.combined, "combined", caption="The picks, and the rows labelled earlier.")
        sections.append(Section("The sheet to fill in", [sheet], terminal=False))
    steps = (
        f"Fill in the labels in the sheet {name}, which --out DIR writes. Start from the top, and keep the "
        f"other columns. {spelling}Then give the sheet as DATA to jaxtask estimate or jaxtask train, or as "
        "--labelled to pick more. Of these picks, only the "
        f"{counted(int((rows.reason == RANDOM).sum()), 'random row')} will count towards the measured "
        "accuracy, since the others are not a random sample."
    )
    title = f"Picked {counted(len(rows), 'row')} from {result.name}"
    return Report("picks", title, rows, [Section("", [steps]), *sections], result.notes)


def prediction_report(result: "Prediction") -> Report:
    """Each row's label; for many rows, also the counts of labels, the least certain and the most novel."""
    rows = result.rows
    answers = with_excerpts(rows.loc[:, :"error"])  # type: ignore[misc]
    read, failed = answers[rows.error.isna()].drop(columns="error"), answers.dropna(subset="error")
    sections = [*_labelled(result, read)] if len(read) else []
    if result.classes is not None and result.classes.rare.any():
        sections.insert(0, Section("How well are the rare classes found?", [_rare(result.classes)]))
    if result.sample is not None:
        sheet = Table(result.sample, SAMPLE, caption="Random rows. Label them, and keep the other columns.")
        sections.append(Section("A calibration sample to fill in", [sheet], terminal=False))
    if len(failed):
        sections.append(Section("Unreadable", [Table(failed.filter(["file", "error"]), head=5)]))
    return Report("predictions", f"Labelled {counted(len(read), 'row')}", rows, sections, result.notes)


def _rare(classes: pd.DataFrame) -> Table:
    columns = {"task": "task"} if classes.task.nunique() > 1 else {}
    columns |= {"label": "label"} | {f"{{{name}:.1%}}": name for name in ("share", "precision", "recall")}
    caption = "These figures are of the new rows if they came with labels, and otherwise of held-out rows."
    return Table(
        classes[classes.rare].sort_values("recall", kind="stable"), None, columns, 5, caption=caption
    )


def _labelled(result: "Prediction", read: pd.DataFrame) -> Iterator[Section]:
    """``read`` has the input of each row that was read, and then each task's label and confidence."""
    rows, one_task, many = result.rows.loc[read.index], len(read.columns) == 3, len(read) > _MOST_ROWS + 1
    # Several tasks fit a terminal only without their confidences.
    view = read if one_task else read[[read.columns[0], *read.columns[1::2]]]
    marks = rows.filter(["unknown", "accepted", "flagged"]).dropna(axis=1)
    if totals := " and ".join(f"{marks[name].sum():,} as {name}" for name in marks):
        summary = f"Of {counted(len(read), 'row')}, jaxtask marked {totals}. The notes explain why."
        yield Section("", [summary], terminal=False)
    marked = view.join(marks.map({True: "yes", False: ""}.get))
    yield Section("", [Table(marked, head=_MOST_ROWS, caption="--format csv prints every row and column.")])
    if "accepted" in rows and not one_task:
        yield Section("Which predictions need no review?", [_acceptance(rows)])
    if many and one_task:
        counts = read.groupby("label", as_index=False).confidence.agg(rows="size", mean_confidence="mean")
        counts = counts.sort_values("rows", ascending=False, kind="stable")
        yield Section("Rows per label", [Table(counts, bar="rows")])
        yield Section("Least confident", [Table(read.nsmallest(5, "confidence"))])
    if many and len(unknown := rows.novelty[rows.unknown.fillna(False)].nlargest(5)):
        caption = "Novelty is a row's distance from the nearest training rows; about 1 is typical."
        novel = Table(view.loc[unknown.index].assign(novelty=unknown), caption=caption)
        yield Section("Least like the training rows", [novel])
    if result.images is not None and one_task:
        doubted = read.nsmallest(_MOST_IMAGES, "confidence")
        titles = [f"{row.label}, {row.confidence:.0%}" for row in doubted.itertuples()]
        gallery = Gallery(result.images, doubted.index.tolist(), titles, "The least confident come first.")
        yield Section("Images to check", [gallery], terminal=False)


def _acceptance(rows: pd.DataFrame) -> Table:
    """The share that is accepted of each task, whose columns lie between ``unknown`` and ``accepted``."""
    marks = rows.loc[:, "unknown":"accepted"].drop(columns="unknown")  # type: ignore[misc]
    tasks = [*marks.columns[:-1].str.removesuffix("_accepted"), "all together"]
    return Table(
        pd.DataFrame({"task": tasks, "rows": marks.sum(), "share": marks.mean()}),
        columns={"task": "task", "rows": "accepted", "{share:.1%}": "share"},
        head=None,
        caption="TASK_accepted marks the rows whose label for that task needs no review, and accepted those "
        "whose labels can all go unchecked together.",
    )
