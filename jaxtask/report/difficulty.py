from jaxtask.report.studies.difficulty import difficulty_report, task_report

__all__ = ["difficulty_report", "task_report"]
