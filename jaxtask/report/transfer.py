from jaxtask.report.studies.transfer import transfer_report

__all__ = ["transfer_report"]
