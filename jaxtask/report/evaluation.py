from jaxtask.report.studies.evaluation import evaluation_report, training_report

__all__ = ["evaluation_report", "training_report"]
