from jaxtask.report.studies.labels import hardness_report, transferability_report

__all__ = ["hardness_report", "transferability_report"]
