from jaxtask.report.studies.sweep import sweep_report

__all__ = ["sweep_report"]
