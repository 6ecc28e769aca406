"""The reports of ``train`` and ``evaluate``."""

import shlex
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from jaxtask.features.text import Described
from jaxtask.report._content import Command
from jaxtask.report.document import Block, Figure, Report, Section, Table
from jaxtask.report.text import label, percent

__all__ = ["evaluation_report", "training_report"]


if TYPE_CHECKING:
    import matplotlib.figure

    from jaxtask.runs import Run
    from jaxtask.studies.evaluation import Evaluation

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
        f"{run.step:,} steps took {row['seconds']:,.0f} s, including {row['waiting']:,.1f} s of waiting for "
        f"input. The final training loss was {row['loss']:.3f}, and the training accuracy "
        f"{log['accuracy'].iloc[-1]:.1%}."
    ]
    if best is not None:
        blocks.append(
            f"Kept the weights of step {run.best_step:,}, with a validation accuracy of {best:.1%}."
        )
    if run.heads:
        blocks = [f"Fitting took {row['seconds']:,.1f} s.", _heads(run)]
        row["head"] = ", ".join(head.form for head in run.heads.values())
    folder, inputs = shlex.quote(str(run.folder)), "IMAGES" if run.text is None else "TEXTS.csv"
    if not run.takes_images:
        inputs = "FEATURES.npy"
    if settings.few_shot and not settings.solved:
        inputs += " --support DATA"
    code = "".join(f" --code {part}" for part in settings.code)
    blocks.append(Command(f"To see its accuracy and errors: jaxtask evaluate {folder}{code}"))
    blocks.append(Command(f"To use it: jaxtask predict {folder} {inputs}{code}"))
    trained = "a classifier" if settings.method == "supervised" else settings.method
    title = f"Trained {trained} on {'frozen ' if settings.freeze else ''}{settings.backbone}"
    if run.takes_images and run.text is None and not isinstance(run.base, Described):
        title += f" at {settings.image_size} px"
    return Report("training", title, pd.DataFrame([row]), [Section("Training", blocks)], run.notes)


def _heads(run: "Run") -> Table:
    rows = pd.DataFrame(
        {
            "task": task,
            "classes": len(head.names),
            "head": head.form,
            "accuracy": percent(float(head.accuracy)),
        }
        for task, head in run.heads.items()
    )
    return Table(rows, head=len(rows), caption="Accuracy is cross-validated on the training rows.")


def evaluation_report(result: "Evaluation", log: pd.DataFrame | None = None) -> Report:
    """A run's accuracy, where it does worst, and, given its ``log``, how its training went."""
    row, log = result.summary.iloc[0], result.log if log is None else log
    accuracy = f"Accuracy {row.accuracy:.1%} (95% interval {row.low:.1%} to {row.high:.1%})"
    worst = result.details.sort_values("accuracy", kind="stable")
    if result.episodes is None:
        where = "cross-validated" if row.split == "cross-validation" else row.split
        lines: list[Block] = [
            f"{accuracy} on {row.rows:,} {where} rows of {row.task}.",
            f"Always predicting the majority class of the training rows gets {row.majority_accuracy:.1%}.",
        ]
        if len(result.summary) > 1:
            shares = result.summary[["accuracy", "low", "high", "majority_accuracy"]].map(percent)
            shares.insert(1, "95% interval", shares.pop("low") + " to " + shares.pop("high"))
            view = result.summary[["task", "rows", "head"]].join(shares)
            lines = [Table(view, head=len(view), caption=f"Measured on {where} rows.")]
        details = Section("Labels, the hardest first", [Table(worst, "labels", head=5, bar="accuracy")])
    else:
        mode = "The run is inductive: it classifies each query on its own."
        if row.transductive:
            mode = "The run is transductive: it normalises an episode's queries together."
        lines = [
            f"{accuracy} over {row.episodes:,} {row.way}-way {row.shot}-shot episodes "
            f"of {row.split} classes. Chance is {row.chance:.1%}.",
            f"{mode} It uses part locations at test time." if row.uses_parts else mode,
        ]
        table = Table(worst, "episodes", bar="accuracy")
        details = Section("Episodes, the hardest first", [table], terminal=False)
    sections = [Section("Accuracy", lines), details]
    if len(result.confusion):
        sections.append(confusion_section(result.confusion))
    if log is not None and row.steps:
        curves = Figure(
            "training",
            partial(_draw_training, log, row.best_step),
            "The dashed line marks the step whose weights were kept.",
        )
        sections.append(Section("Training", [curves], terminal=False))
    return Report(
        "evaluation", f"{row.run}: {row.method} on {row['data']}", result.summary, sections, result.notes
    )


def confusion_section(confusion: pd.DataFrame) -> Section:
    """The commonest mistakes first, then the right answers. One run on a few labels is also drawn."""
    several = "run" in confusion and confusion.run.nunique() > 1
    rows = confusion if several else confusion.drop(columns="run", errors="ignore")
    wrong = rows.label != rows.predicted
    rows = pd.concat([rows[wrong].sort_values("count", ascending=False, kind="stable"), rows[~wrong]])
    caption = "The share is out of all the rows or queries with that label."
    blocks: list[Block] = [
        Table(rows, "confusion", head=min(5, wrong.sum()) or 5, bar="share", caption=caption)
    ]
    names = sorted({*rows.label, *rows.predicted})
    if not several and "task" not in rows and len(names) <= _MOST_DRAWN:
        side = 3.5 + 0.17 * len(names)
        blocks.append(Figure("confusion", partial(_draw_confusion, rows, names), caption, (side + 1, side)))
    return Section(
        "Confusion, the commonest mistakes first", blocks, terminal=bool(wrong.any()) and not several
    )


def _draw_confusion(rows: pd.DataFrame, names: list[str], figure: "matplotlib.figure.Figure") -> None:
    shares = rows.pivot(index="label", columns="predicted", values="share").reindex(
        index=names, columns=names
    )
    axes, ticks = figure.subplots(), [label(name, 24) for name in names]
    figure.colorbar(axes.imshow(shares.fillna(0), "Blues", vmin=0, vmax=1), label="share", shrink=0.7)
    axes.set_xticks(range(len(names)), ticks, rotation=90)
    axes.set_yticks(range(len(names)), ticks)
    axes.set(xlabel="predicted", ylabel="label")


def _draw_training(log: pd.DataFrame, best_step: int, figure: "matplotlib.figure.Figure") -> None:
    loss, accuracy = figure.subplots(1, 2)
    loss.plot(log["step"], log["loss"], ".-")
    loss.set(xlabel="step", ylabel="training loss")
    accuracy.plot(log["step"], log["accuracy"], ".-", label="training")
    if "validation" in log:
        validated = log.dropna(subset="validation")
        accuracy.plot(validated["step"], validated["validation"], "o-", label="validation")
    accuracy.axvline(best_step, color="grey", linestyle="--")
    accuracy.set(xlabel="step", ylabel="accuracy")
    accuracy.legend()
