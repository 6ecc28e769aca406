"""The one table from a kind of result to its report."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jaxtask._core.errors import InputError
from jaxtask.report.annotation import annotation_report
from jaxtask.report.difficulty import difficulty_report
from jaxtask.report.distance import calibration_report, distance_report, intervention_report, rivals_report
from jaxtask.report.document import Report
from jaxtask.report.estimate import estimate_report
from jaxtask.report.evaluation import evaluation_report, training_report
from jaxtask.report.forecast import forecast_report
from jaxtask.report.labels import hardness_report, transferability_report
from jaxtask.report.prediction import embedding_report, picking_report, prediction_report
from jaxtask.report.ranking import ranking_report
from jaxtask.report.sweep import sweep_report
from jaxtask.report.transfer import transfer_report
from jaxtask.runs import Run
from jaxtask.studies.annotation import Annotation
from jaxtask.studies.calibration import Calibration
from jaxtask.studies.difficulty import Difficulty
from jaxtask.studies.distance import Distance
from jaxtask.studies.embedding import Embedding
from jaxtask.studies.estimate import Estimate
from jaxtask.studies.evaluation import Evaluation
from jaxtask.studies.forecast import Forecast
from jaxtask.studies.intervention import Intervention
from jaxtask.studies.labels import Hardness, Transferability
from jaxtask.studies.picking import Picks
from jaxtask.studies.prediction import Prediction
from jaxtask.studies.ranking import Ranking
from jaxtask.studies.rivals import Rivals
from jaxtask.studies.sweep import Sweep
from jaxtask.studies.transfer import Transfer

REPORTS: dict[type, Callable[[Any], Report]] = {
    Annotation: partial(annotation_report, name="the data"),
    Calibration: calibration_report,
    Difficulty: difficulty_report,
    Distance: distance_report,
    Embedding: embedding_report,
    Estimate: estimate_report,
    Evaluation: lambda result: evaluation_report(result, result.log),
    Forecast: forecast_report,
    Hardness: hardness_report,
    Intervention: intervention_report,
    Picks: picking_report,
    Prediction: prediction_report,
    Ranking: ranking_report,
    Report: lambda report: report,
    Rivals: rivals_report,
    Run: training_report,
    Sweep: sweep_report,
    Transfer: transfer_report,
    Transferability: transferability_report,
}


def report_of(result: object) -> Report:
    """By the result's type."""
    for kind, report in REPORTS.items():
        if isinstance(result, kind):
            return report(result)
    raise InputError(
        f"A {type(result).__name__} has no report. Give the whole result of a study, or a run: "
        f"{', '.join(kind.__name__ for kind in REPORTS)}."
    )
