"""The reports of ``train`` and ``evaluate``."""

import shlex
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from jaxtask.report.document import Figure, Report, Section, Table

if TYPE_CHECKING:
    import matplotlib.figure

    from jaxtask.runs import Run
    from jaxtask.studies.evaluation import Evaluation

__all__ = ["evaluation_report", "training_report"]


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
    lines = [
        f"{run.step:,} steps in {row['seconds']:,.0f} s, of which {row['waiting']:,.1f} s waiting for input. "
        f"Training ended at loss {row['loss']:.3f} and accuracy {log['accuracy'].iloc[-1]:.1%}.",
        *([] if best is None else [f"Kept the weights of step {run.best_step:,}: {best:.1%} on validation."]),
        f"To test it: jaxtask evaluate {shlex.quote(str(run.folder))}",
    ]
    title = f"Trained {settings.method} on {settings.backbone} at {settings.image_size} px"
    return Report("training", title, pd.DataFrame([row]), [Section("Training", lines)], run.notes)


def evaluation_report(result: "Evaluation", log: pd.DataFrame) -> Report:
    """A run's accuracy, where it does worst, and how its training went."""
    row = result.summary.iloc[0]
    accuracy = f"Accuracy {row.accuracy:.1%} (95% interval {row.low:.1%} to {row.high:.1%})"
    worst = result.details.sort_values("accuracy", kind="stable")
    if result.episodes is None:
        lines = [
            f"{accuracy} on {row.rows:,} {row.split} rows of {row.task}.",
            f"Always answering the commonest training label gives {row.majority_accuracy:.1%}.",
        ]
        details = Section("Labels, the hardest first", [Table(worst, "labels", head=5, bar="accuracy")])
    else:
        mode = "Transductive: queries are normalised together." if row.transductive else "Inductive."
        lines = [
            f"{accuracy} over {row.episodes:,} {row.way}-way {row.shot}-shot episodes "
            f"of {row.split} classes. Chance is {row.chance:.1%}.",
            mode + " It uses part locations at test time." * bool(row.uses_parts),
        ]
        table = Table(worst, "episodes", bar="accuracy")
        details = Section("Episodes, the hardest first", [table], terminal=False)
    curves = Figure(
        "training", partial(_draw_training, log, row.best_step), "The dashed line marks the kept weights."
    )
    sections = [Section("Accuracy", lines), details, Section("Training", [curves], terminal=False)]
    return Report(
        "evaluation", f"{row.run}: {row.method} on {row['data']}", result.summary, sections, result.notes
    )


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
