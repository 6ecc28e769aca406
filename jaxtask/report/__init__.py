"""Turns a study's tables into terminal text, CSV, JSON, figures and one HTML page."""

import inspect
import os
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from jaxtask._core.errors import InputError

if TYPE_CHECKING:  # Every command imports this package, and --help must not wait for pandas.
    from jaxtask.report.document import Report

__all__ = ["save", "show"]

# The report of each type of result. Both go by name, so that showing one result imports no other study.
REPORTS = {
    "Annotation": "annotation:annotation_report",
    "Calibration": "distance:calibration_report",
    "Difficulty": "difficulty:difficulty_report",
    "Distance": "distance:distance_report",
    "Embedding": "prediction:embedding_report",
    "Estimate": "estimate:estimate_report",
    "Evaluation": "evaluation:evaluation_report",
    "Forecast": "forecast:forecast_report",
    "Hardness": "labels:hardness_report",
    "Intervention": "distance:intervention_report",
    "Picks": "prediction:picking_report",
    "Prediction": "prediction:prediction_report",
    "Ranking": "ranking:ranking_report",
    "Rivals": "distance:rivals_report",
    "Run": "evaluation:training_report",
    "Sweep": "sweep:sweep_report",
    "Transfer": "transfer:transfer_report",
    "Transferability": "labels:transferability_report",
}


def show(result: object, *, top: int | None = None, per_task: bool = False) -> "Report":
    """The report of a result. End a notebook's cell with it, or print it.

    Args:
        result: A run, any study's result, or a list or tuple of rankings, one for each task.
        top: The number of rows to print per table, in the reports of commands that have ``--top``.
        per_task: For the result of ``measure_difficulty``, list the episodes, as ``--per-task`` does.
    """
    from jaxtask.report.document import Report

    if isinstance(result, Report):
        return result
    if top is not None and top < 1:
        raise InputError(f"top must be at least 1, not {top}.")
    results = [result]
    if isinstance(result, list | tuple) and set(map(_kind, result)) == {"Ranking"}:
        results = list(result)
    if (kind := _kind(results[0])) is None:
        raise InputError(
            f"A {type(result).__name__} has no report. Give a run, a list of rankings, or the whole result "
            f"of a study: {', '.join(REPORTS)}."
        )
    name = "difficulty:task_report" if per_task and kind == "Difficulty" else REPORTS[kind]
    report = resolve_name(f"{__name__}.{name}")
    if top is not None and "top" in inspect.signature(report).parameters:
        return report(*results, top=top)
    return report(*results)


def save(result: object, folder: str | os.PathLike[str]) -> Path:
    """Writes that report's tables, figures and page, as ``--out`` does. Returns the page's path."""
    from jaxtask.report.folder import write

    return write(show(result), folder)


def _kind(result: object) -> str | None:
    """The name under which ``REPORTS`` has the result's type."""
    names = (kind.__name__ for kind in type(result).__mro__ if kind.__module__.startswith("jaxtask."))
    return next((name for name in names if name in REPORTS), None)
