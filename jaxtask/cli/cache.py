"""``jaxtask cache``."""

from typing import Annotated

from jaxtask._core import cache as store
from jaxtask.cli import options
from jaxtask.cli.options import Format, switch
from jaxtask.cli.output import say, show


def cache(
    clear: Annotated[bool, switch("--clear", "Delete it all, while no other command is running.")] = False,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """How large is the cache? All of it can be made again."""
    from jaxtask.report.studies.cache import cache_report

    if clear:
        held = sum(store.sizes().values())
        store.clear()
        say(f"Freed {held / 1e6:,.1f} MB.")
    show(cache_report(), format)
