"""All the fitting of an estimate. It is cached, so that another projection or report refits nothing."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxtask._core.cache import entry, kept_arrays
from jaxtask._core.digests import digest
from jaxtask.metrics import fit_head
from jaxtask.metrics.heads.head import FORMS, HeldOut
from jaxtask.studies._shared.rows import shuffled
from jaxtask.studies.estimate._curve import smaller_pilots
from jaxtask.studies.estimate._few_shot import Episodic, few_shot
from jaxtask.studies.estimate._tasks import Pilot, Task


class Measured(NamedTuple):
    """One task's head, its ``curve`` of rows and accuracies, and its few-shot episodes if they are wanted."""

    form: str
    held_out: HeldOut
    curve: np.ndarray
    episodic: Episodic | None


def measure(
    features: np.ndarray,
    tasks: list[Task],
    pilot: Pilot,
    head: str,
    curve: bool,
    shot: int | None,
    seed: int,
) -> Iterator[tuple[Task, Measured]]:
    """Fits each task's head, curve and episodes. The tasks must have the same number of classes."""
    labels, groups = np.stack([task.labels for task in tasks], axis=1), pilot.groups
    tested = pilot.at_random if pilot.at_random.any() else ~pilot.at_random
    key = digest(features, labels, np.zeros(0) if groups is None else groups)

    def kept(compute: Callable[[], Any], *settings: object) -> list[np.ndarray]:
        return kept_arrays(entry("estimates", key, compute.__name__, settings), compute)

    def heads() -> Any:
        fitted = fit_head(features, labels, head=head, where=labels >= 0, groups=groups)
        return zip(*((each.choice, *each.held_out) for each in fitted), strict=True)

    def curves() -> Any:
        order = shuffled(labels, groups, np.random.default_rng(seed))
        found = np.zeros((len(tasks), 3, 2))
        for choice in np.unique(choices):
            alike = choices == choice
            found[alike] = smaller_pilots(features, labels[:, alike], order, groups, tested, FORMS[choice])
        return [found]

    def episodes() -> Any:
        found = (
            few_shot(features[used], own[used], None if groups is None else groups[used], shot or 0, seed)
            for own, used in zip(labels.T, labels.T >= 0, strict=True)
        )
        return zip(*found, strict=True)

    choices, *held_out = kept(heads, head)
    points = kept(curves, head, seed, digest(tested))[0] if curve else np.zeros((len(tasks), 0, 2))
    episodic = kept(episodes, shot, seed) if shot else None
    for i, task in enumerate(tasks):
        yield (
            task,
            Measured(
                FORMS[choices[i]],
                HeldOut(*(field[i] for field in held_out)),
                points[i][~np.isnan(points[i, :, 0])],
                Episodic(*(field[i] for field in episodic)) if episodic else None,
            ),
        )
