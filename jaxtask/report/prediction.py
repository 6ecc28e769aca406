from jaxtask.report.studies.prediction import prediction_report

__all__ = ["prediction_report"]
