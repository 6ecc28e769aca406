from jaxtask.report.studies.ranking import ranking_report

__all__ = ["ranking_report"]
