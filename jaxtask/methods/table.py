"""The methods that ``train`` knows by name."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtask._core import defaults
from jaxtask.methods import classifiers
from jaxtask.methods._adapter import from_classifier
from jaxtask.methods._apnet import apnet
from jaxtask.methods._baseline import baseline_plus_plus
from jaxtask.methods._maml import maml
from jaxtask.methods._matchingnet import matchingnet
from jaxtask.methods._protonet import protonet
from jaxtask.methods._relationnet import relationnet
from jaxtask.methods._supervised import supervised
from jaxtask.methods.base import Method


class MethodSpec(NamedTuple):
    """How a method is built and trained.

    Attributes:
        build: Takes a backbone, and by keyword the settings of the same names. One that takes ``shot`` trains
            on episodes. ``classes`` is given the number of training classes, and ``attributes`` that of the
            class attributes, which its batches then hold.
        batch: Images or episodes in an update.
        few_shot: It is tested on episodes of classes that it has not seen.
        keep_resolution: Its backbone pools less.
        paper_epochs: Its length on CUB in Hu et al., if that is not a number of updates.
        head: On frozen features it takes no gradient steps, and has this form of ``jaxtask.fit_head``.
        to_unit: Frozen features are scaled to length one.
        unfreezable: Why it cannot work on frozen features, if it cannot.
    """

    build: Callable[..., Method]
    batch: int = 1
    few_shot: bool = True
    keep_resolution: bool = False
    paper_epochs: int | None = None
    head: str | None = None
    to_unit: bool = False
    unfreezable: str | None = None

    @property
    def takes(self) -> tuple[str, ...]:
        """The names of what ``build`` takes beside the backbone."""
        return tuple(inspect.signature(self.build).parameters)[1:]

    @property
    def episodic(self) -> bool:
        return "shot" in self.takes


def _classifier(classify: Callable[..., Any], head: str = "prototypes", **how: bool) -> MethodSpec:
    batch = 1 if how.get("episodic") else defaults.BATCH
    return MethodSpec(from_classifier(classify, **how), batch, head=head)


CLASSIFIERS = {
    "simpleshot": _classifier(classifiers.simpleshot, centred=True),
    "logistic": _classifier(classifiers.logistic, "linear", centred=True),
    "ridge": _classifier(classifiers.ridge, "linear", centred=True, episodic=True),
    "bdcspn": _classifier(classifiers.bdcspn, centred=True, together=True),
    "laplacianshot": _classifier(classifiers.laplacianshot, centred=True, together=True),
    "tim": _classifier(classifiers.tim, centred=False, together=True),
    "alpha-tim": _classifier(classifiers.alpha_tim, centred=False, together=True),
    "ptmap": _classifier(classifiers.ptmap, centred=False, together=True),
}
"""The methods that need no training, and so can be put on any run's backbone."""

METHODS = {
    "supervised": MethodSpec(supervised, batch=defaults.BATCH, few_shot=False, head=defaults.HEAD),
    "protonet": MethodSpec(protonet, head="prototypes", to_unit=True),
    "matchingnet": MethodSpec(matchingnet),
    "relationnet": MethodSpec(
        relationnet, keep_resolution=True, unfreezable="it compares maps, and only pooled features are kept"
    ),
    "maml": MethodSpec(maml, batch=4, unfreezable="it adapts the backbone to each task"),
    "baseline++": MethodSpec(baseline_plus_plus, batch=16, paper_epochs=200),
    "apnet": MethodSpec(apnet),
    **CLASSIFIERS,
}


def spec_of(build: Callable[..., Method]) -> MethodSpec:
    """That of any factory. It may state ``batch``, ``few_shot`` and ``keep_resolution`` as attributes."""
    if known := [recipe for recipe in METHODS.values() if recipe.build is build]:
        return known[0]
    usual = (
        MethodSpec(build) if MethodSpec(build).episodic else MethodSpec(build, defaults.BATCH, few_shot=False)
    )
    stated = {
        name: getattr(build, name)
        for name in ("batch", "few_shot", "keep_resolution")
        if hasattr(build, name)
    }
    return usual._replace(**stated)
