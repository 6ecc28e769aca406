"""A run as it is tested: in a mode, or with a classifier that needs no training in place of its method."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.sampling import some_of_each
from jaxtask.data import Dataset
from jaxtask.features.extraction import Encoded
from jaxtask.methods.table import CLASSIFIERS
from jaxtask.runs.building import make_method
from jaxtask.runs.data import training_rows
from jaxtask.runs.run import Run
from jaxtask.settings import require_choice
from jaxtask.settings.few_shot import EvaluationSettings
from jaxtask.settings.training import TrainSettings
from jaxtask.training import Model

_ROWS_PER_CLASS = 50  # for the mean of the base classes


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WithClassifier(Run):
    """A run whose method classifies the features of the ``original`` run."""

    original: Run

    @property
    def dataset(self) -> Dataset:  # type: ignore[override]
        return self.original.dataset

    @property
    def identity(self) -> None:
        return None

    @property
    def model(self) -> Model:
        frozen = TrainSettings(self.settings.method, freeze=True, transductive=self.settings.transductive)
        return Model(make_method(frozen, 0, None), self.variables, self.settings.size)

    def images(self, dataset: Dataset | None = None) -> Any:
        """Features by row. A supervised network is not tested on the rows that it learned from."""
        run, images = self.original, self.original.images(dataset)
        readable = images.readable.copy()
        if dataset is None and not (run.settings.freeze or run.settings.few_shot):
            readable[_base_rows(run)] = False
        return images if run.settings.freeze else Encoded(run.frozen or run, dataset or run.dataset, readable)


def as_tested(run: Run, test: EvaluationSettings) -> Run:
    """The run with the test's ``method`` and in its mode."""
    if isinstance(test.method, tuple):
        raise InputError("Give one method here. jaxtask.evaluate and measure_difficulty compare several.")
    if test.method not in (None, run.settings.method):
        require_choice("classifier", test.method, CLASSIFIERS)
        plain: dict[str, Any] = {"task": None, "split": None, "sampler": None, "head": defaults.HEAD}
        settings = replace(run.settings, method=str(test.method), transductive=True, batch_size=None, **plain)
        own = {each.name: getattr(run, each.name) for each in fields(Run)}
        own |= {"settings": settings, "classes": learned_classes(run), "attribute_names": ()}
        own["variables"] = {"batch_stats": _base_mean(run)}
        run = WithClassifier(**own, original=run)
    return run.in_mode(transductive=test.transductive)


def learned_classes(run: Run) -> np.ndarray:
    """The classes of the rows that a run was trained on, whichever task it learned."""
    return run.classes if run.settings.few_shot else np.setdiff1d(run.dataset.classes[_base_rows(run)], -1)


def _base_rows(run: Run) -> np.ndarray:
    """The rows of training. For a frozen encoder, which learned from none, the base classes stand in."""
    if run.settings.freeze and "base" in run.dataset.class_splits:
        return run.dataset.class_rows("base")
    return training_rows(run.dataset, run.settings)


def _base_mean(run: Run) -> dict[str, np.ndarray]:
    """The ``centre`` of its training rows' features. A head on all classes has none apart from the test's."""
    if "centre" in (kept := run.variables.get("batch_stats", {})):
        return {"centre": kept["centre"]}
    dataset, images = run.dataset, run.images()
    if run.settings.fits_head and "base" not in dataset.class_splits:
        return {}
    rows = _base_rows(run)
    rows = some_of_each(rows[images.readable[rows]], dataset.classes, _ROWS_PER_CLASS, seed=0)
    return {"centre": Encoded(run.frozen or run, dataset, images.readable)[rows].mean(0)}
