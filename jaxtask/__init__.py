"""Task hardness, transferability and few-shot difficulty, before you train.

``estimate``, ``rank``, ``pick``, ``train``, ``predict``, ``embed``, ``evaluate``, ``sweep``, ``transfer`` and
``forecast`` are the commands of those names, with their options as keywords. Each result prints as its
report. ``load`` reads data, and ``open_run`` a run. The other names are ``HeadClassifier`` and those of
``jaxtask.metrics``. All load on first use, so that commands start at once.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ._core import VERSION as _VERSION

__version__ = _VERSION

if TYPE_CHECKING:
    from ._commands import (  # noqa: F401
        embed,
        estimate,
        evaluate,
        forecast,
        load,
        pick,
        predict,
        rank,
        sweep,
        train,
        transfer,
    )
    from .classify.estimator import HeadClassifier as HeadClassifier
    from .metrics import *  # noqa: F403
    from .runs import open_run as open_run
    from .studies.sweep import open_sweep as open_sweep
else:
    _FRONT_DOOR = "load estimate rank pick train predict embed evaluate sweep transfer forecast"
    _MODULES = dict.fromkeys(_FRONT_DOOR.split(), "._commands")
    _MODULES |= {"open_run": ".runs", "open_sweep": ".studies.sweep", "HeadClassifier": ".classify.estimator"}

    def __getattr__(name):
        if name in _MODULES:
            return getattr(import_module(_MODULES[name], __name__), name)
        if name == "metrics":
            return import_module(".metrics", __name__)
        # `from jaxtask import cli` asks here first, and must not load JAX.
        if name.isidentifier() and not find_spec(f"{__name__}.{name}"):
            metrics = __getattr__("metrics")
            if name == "__all__":
                return [*_FRONT_DOOR.split(), "open_run", "open_sweep", *metrics.__all__]
            if name in metrics.__all__:
                return globals().setdefault(name, getattr(metrics, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__getattr__("__all__"), "HeadClassifier"]
