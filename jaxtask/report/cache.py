"""The report of ``cache``."""

import pandas as pd

from jaxtask._core import cache
from jaxtask.report.document import Report, Section, Table


def cache_report() -> Report:
    """What each kind of entry takes."""
    rows = pd.DataFrame(cache.sizes().items(), columns=["kind", "bytes"])
    rows["holds"] = [
        cache.KINDS[kind].holds if kind in cache.KINDS else "No longer used" for kind in rows.kind
    ]
    view = Table(rows.assign(MB=rows.bytes / 1e6)[["kind", "MB", "holds"]], head=None)
    total = f"{rows.bytes.sum() / 1e6:,.1f} MB in all. jaxtask cache --clear deletes it."
    limit = (
        f"Above {cache.limit() / 1e9:g} GB (JAXTASK_CACHE_GB), the least recently used entries are deleted."
    )
    return Report("cache", f"The cache in {cache.root()}", rows, [Section("", [view, f"{total} {limit}"])])
