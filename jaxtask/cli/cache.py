"""``jaxtask cache``."""

from typing import Annotated

from jaxtask._core import cache as store
from jaxtask.cli import options
from jaxtask.cli.options import Format, switch
from jaxtask.cli.output import say, show


def cache(
    clear: Annotated[
        bool, switch("--clear", "Empty the cache. Do this only while no other command is running.")
    ] = False,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Show the size of the cache, or empty it.

    Everything in the cache is computed again when it is needed.
    """
    from jaxtask.report.cache import cache_report

    if clear:
        held = sum(store.sizes().values())
        store.clear()
        say(f"Freed {held / 1e6:,.1f} MB.")
    show(cache_report(), format)
