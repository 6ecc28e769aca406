from jaxtask.report.studies.estimate import estimate_report

__all__ = ["estimate_report"]
