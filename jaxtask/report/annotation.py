from jaxtask.report.studies.annotation import annotation_report

__all__ = ["annotation_report"]
