"""The report of ``embed``."""

from jaxtask._core.wording import counted
from jaxtask.report.document import Report, Section
from jaxtask.studies.embedding import Embedding


def embedding_report(result: Embedding) -> Report:
    """Its rows say which input each row of the file belongs to."""
    title = f"Wrote {counted(len(result.rows), 'embedding')} of size {result.width:,} to {result.path}"
    use = "To use the file, give it as --model with the same data. --format csv lists each row's input."
    return Report("embedding", title, result.rows, [Section("", [use])], result.notes)
