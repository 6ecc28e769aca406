"""Task hardness, transferability and few-shot difficulty, before you train.

The names here are those of ``jaxtask.metrics``, and ``HeadClassifier``. They load on first use, so that
commands start at once.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ._core.version import VERSION as _VERSION

__version__ = _VERSION

if TYPE_CHECKING:
    from .classify.estimator import HeadClassifier as HeadClassifier
    from .metrics import *  # noqa: F403
else:

    def __getattr__(name):
        if name == "HeadClassifier":
            return import_module(".classify.estimator", __name__).HeadClassifier
        if name == "metrics":
            return import_module(".metrics", __name__)
        # `from jaxtask import cli` asks here first, and must not load JAX.
        if name.isidentifier() and not find_spec(f"{__name__}.{name}"):
            metrics = __getattr__("metrics")
            if name == "__all__" or name in metrics.__all__:
                return globals().setdefault(name, getattr(metrics, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__getattr__("__all__"), "HeadClassifier"]
