from jaxtask.report.studies.forecast import forecast_report

__all__ = ["forecast_report"]
