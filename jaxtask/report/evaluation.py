"""The reports of ``train`` and ``evaluate``."""

import shlex
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from jaxtask._core.errors import counted
from jaxtask.features.pytorch import PyTorchEncoder
from jaxtask.report.document import Block, Canvas, Command, Figure, Report, Section, Table
from jaxtask.report.figures import draw_shares

if TYPE_CHECKING:
    from jaxtask.runs import Run
    from jaxtask.studies.evaluation import Evaluation

__all__ = ["evaluation_report", "training_report"]

ACCURACY = {"{accuracy:.1%}": "accuracy", "{low:.1%} to {high:.1%}": "95% interval"}
_MOST_DRAWN = 40


def training_report(run: "Run") -> Report:
    """One row on a finished run, and what to do next."""
    settings, log = run.settings, run.log
    best = log["validation"].max() if "validation" in log else None
    row = {
        "run": str(run.folder),
        "method": settings.method,
        "backbone": settings.backbone,
        "steps": run.step,
    }
    row |= {"loss": log["loss"].iloc[-1], "best_step": run.best_step, "validation": best}
    row |= {"seconds": log["seconds"].sum(), "waiting": log["waiting"].sum()}
    blocks: list[Block] = [
        f"{counted(run.step, 'step')} took {row['seconds']:,.0f} s, including {row['waiting']:,.1f} s of "
        f"waiting for input. The final training loss was {row['loss']:.3f}, and the training accuracy "
        f"{log['accuracy'].iloc[-1]:.1%}."
    ]
    if best is not None:
        blocks.append(
            f"Kept the weights of step {run.best_step:,}, with a validation accuracy of {best:.1%}."
        )
    if run.heads:
        heads = pd.DataFrame(
            {"task": task, "classes": len(head.names), "form": head.form, "accuracy": float(head.accuracy)}
            for task, head in run.heads.items()
        )
        columns = {"task": "task", "classes": "classes", "form": "head", "{accuracy:.1%}": "accuracy"}
        table = Table(heads, None, columns, None, caption="Accuracy is cross-validated on the training rows.")
        blocks, row["head"] = [f"Fitting took {row['seconds']:,.1f} s.", table], ", ".join(heads.form)
    folder, inputs = shlex.quote(str(run.folder)), "IMAGES" if run.text is None else "TEXTS.csv"
    if not run.takes_images:
        inputs = "FEATURES.npy"
    if settings.few_shot and not settings.fits_head:
        inputs += " --support DATA"
    code = "".join(f" --code {part}" for part in settings.code)
    blocks.append(Command(f"To see its accuracy and errors: jaxtask evaluate {folder}{code}"))
    blocks.append(Command(f"To use it: jaxtask predict {folder} {inputs}{code}"))
    trained = "a classifier" if settings.method == "supervised" else settings.method
    title = f"Trained {trained} on {'frozen ' if settings.freeze else ''}{settings.backbone}"
    if run.takes_images and run.text is None and not isinstance(run.base, PyTorchEncoder):
        title += f" at {settings.image_size} px"
    return Report("training", title, pd.DataFrame([row]), [Section("Training", blocks)], run.notes)


def evaluation_report(result: "Evaluation", log: pd.DataFrame | None = None) -> Report:
    """A run's accuracy, where it does worst, and how its training went, by its own ``log`` or this one."""
    run = result.summary.iloc[0]
    sections = [
        *accuracy_sections(result.summary, result.details),
        confusion_section(result.confusion),
        training_section(run, result.log if log is None else log),
    ]
    title = f"{run.run}: {run.method} on {run['data']}"
    return Report("evaluation", title, result.summary, sections, result.notes)


def accuracy_sections(summary: pd.DataFrame, details: pd.DataFrame) -> tuple[Section, Section]:
    """One run's accuracy, and that of each of its labels or episodes."""
    row, worst = summary.iloc[0], details.sort_values("accuracy", kind="stable")
    accuracy = f"Accuracy {row.accuracy:.1%} (95% interval {row.low:.1%} to {row.high:.1%})"
    if "episodes" in row:
        mode = "The run is inductive: it classifies each query on its own."
        if row.transductive:
            mode = "The run is transductive: it sees all of an episode's queries together."
        blocks: list[Block] = [
            f"{accuracy} over {row.episodes:,} {row.way}-way {row.shot}-shot episodes "
            f"of {tested_on(row)}. Chance is {row.chance:.1%}.",
            f"{mode} It uses part locations at test time." if row.uses_parts else mode,
        ]
        if "unbalanced_accuracy" in row:
            figures = "{:.1%} ({:.1%} to {:.1%})".format(*row.filter(like="unbalanced_accuracy"))
            blocks.append(f"With unbalanced queries, as real tasks have, the accuracy is {figures}.")
        table = Table(worst, "episodes", bar="accuracy")
        return Section("Accuracy", blocks), Section("Episodes, the hardest first", [table], terminal=False)
    where = "cross-validated" if row.split == "cross-validation" else row.split
    blocks = [
        f"{accuracy} on {row.rows:,} {where} rows of {row.task}.",
        f"Always predicting the majority class of the training rows gets {row.majority_accuracy:.1%}.",
    ]
    if len(summary) > 1:
        columns = {"task": "task", "rows": "rows", "head": "head", **ACCURACY}
        columns["{majority_accuracy:.1%}"] = "majority accuracy"
        blocks = [Table(summary, None, columns, head=None, caption=f"Measured on {where} rows.")]
    table = Table(worst, "labels", head=5, bar="accuracy")
    return Section("Accuracy", blocks), Section("Labels, the hardest first", [table])


def tested_on(row: pd.Series) -> str:
    """The classes and the kind of queries that a row of a few-shot summary describes."""
    return f"{row.split} classes, with unbalanced queries" if row.unbalanced else f"{row.split} classes"


def confusion_section(confusion: pd.DataFrame) -> Section:
    """The commonest mistakes first, then the right answers. One run on a few labels is also drawn."""
    if confusion.empty:
        return Section("", [])
    several = "run" in confusion and confusion.run.nunique() > 1
    rows = confusion if several else confusion.drop(columns="run", errors="ignore")
    wrong = rows.label != rows.predicted
    rows = pd.concat([rows[wrong].sort_values("count", ascending=False, kind="stable"), rows[~wrong]])
    caption = "The share is out of all the rows or queries with that label."
    table = Table(rows, "confusion", head=min(5, wrong.sum()) or 5, bar="share", caption=caption)
    blocks: list[Block] = [table]
    names = sorted({*rows.label, *rows.predicted})
    if not several and "task" not in rows and len(names) <= _MOST_DRAWN:
        shares = rows.pivot(index="label", columns="predicted", values="share")
        draw = partial(draw_shares, shares.reindex(index=names, columns=names).fillna(0), "share")
        side = 3.5 + 0.17 * len(names)
        blocks.append(Figure("confusion", draw, caption, (side + 1, side)))
    return Section("Confusion, the commonest mistakes first", blocks, terminal=wrong.any() and not several)


def training_section(run: pd.Series, log: pd.DataFrame) -> Section:
    """The curves of the run that a row of a summary describes, if it took any step."""
    if not run.steps:
        return Section("", [])

    def draw(canvas: Canvas) -> None:
        canvas.add_subplot(121, xlabel="step", ylabel="training loss").plot(log.step, log.loss, ".-")
        axes = canvas.add_subplot(122, xlabel="step", ylabel="accuracy")
        axes.plot(log.step, log.accuracy, ".-", label="training")
        if "validation" in log:
            axes.plot("step", "validation", "o-", data=log.dropna(subset="validation"))
        axes.axvline(run.best_step, color="grey", linestyle="--")
        axes.legend()

    curves = Figure("training", draw, "The dashed line marks the step whose weights were kept.")
    return Section("Training", [curves], terminal=False)
