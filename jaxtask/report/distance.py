from jaxtask.report.studies.distance import distance_report

__all__ = ["distance_report"]
