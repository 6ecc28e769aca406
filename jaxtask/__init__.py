"""Task hardness, transferability and few-shot difficulty, before you train.

The names here are those of ``jaxtask.metrics``. They load on first use, so that commands start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .metrics import *  # noqa: F403
else:

    def __getattr__(name):
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        # `from jaxtask import cli` asks here first, and must not load JAX.
        if name not in ("cli", "data", "methods", "models", "report", "studies", "training"):
            metrics = import_module(".metrics", __name__)
            if name == "metrics":
                return metrics
            if name == "__all__" or name in metrics.__all__:
                return getattr(metrics, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __getattr__("__all__")
