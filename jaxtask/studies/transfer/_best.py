"""Each target's best source, with intervals that allow for its having been chosen as the best."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from jaxtask.data import Dataset
from jaxtask.studies.transfer._sources import SourceResults, wrong_rows

_LEVEL = 0.95
COLUMNS = "target source accuracy low high untrained lead lead_low lead_high majority ties tied"


class _Outcome(NamedTuple):
    """A source's accuracy on a target for each seed, and how far each test unit moves the mean of these."""

    by_seed: np.ndarray
    by_unit: pd.Series


def _outcome(by_seed: list[SourceResults], target: str, units: np.ndarray) -> _Outcome:
    """Earlier releases kept no rows. Such a result gets a binomial error, which it shares with no other."""
    found = [results["targets"][target] for results in by_seed]
    accuracies = 1 - np.array([each["test_error"] for each in found], float)
    if all("wrong" in each for each in found):
        wrong = np.mean([wrong_rows(each, len(units)) for each in found], 0)
        return _Outcome(accuracies, pd.Series((wrong.mean() - wrong) / len(units)).groupby(units).sum())
    variance = accuracies.mean() * (1 - accuracies.mean()) / len(np.unique(units))
    return _Outcome(accuracies, pd.Series({by_seed[0]["source"]: variance**0.5}))


def best_source(
    dataset: Dataset, target: str, finished: Mapping[str, list[SourceResults]], before: list[SourceResults]
) -> dict[str, Any]:
    """A row of ``Transfer.best``, from the sources' results and those ``before`` training.

    An interval holds for all the sources together (by Bonferroni's correction), and so for any that is
    chosen. It joins Student's intervals over seeds and over test units, as that of a sweep does. A few seeds
    say little about their variance, so it is taken to be no less than the mean over all the sources.
    """
    rows = dataset.splits["test"]
    rows = rows[dataset.labels[rows, dataset.task_index(target)] >= 0]
    units = rows if (groups := dataset.groups_of(rows)) is None else groups
    sources = {name: _outcome(by_seed, target, units) for name, by_seed in finished.items()}
    name = max(sources, key=lambda each: sources[each].by_seed.mean())
    best, count = sources[name], len(np.unique(units))
    seeds, quantile = len(best.by_seed), 1 - (1 - _LEVEL) / (2 * len(sources))

    def reach(other: _Outcome | None = None) -> float:
        """Half the width of the interval of the best's accuracy, or of its lead over another."""
        moves = best.by_unit.sub(other.by_unit, fill_value=0) if other else best.by_unit
        t = stdtrit(max(count - 1, 1), quantile)
        # The second term keeps the width of Wilson's interval where there is no error.
        of_test = t**2 * ((moves**2).sum() * count / max(count - 1, 1) + (t / count) ** 2)
        if seeds == 1:
            return of_test**0.5
        usual = np.mean([each.by_seed.var(ddof=1) for each in sources.values()])
        of_seeds = sum(max(each.by_seed.var(ddof=1), usual) for each in (best, other) if each) / seeds
        return (of_test + stdtrit(len(sources) * (seeds - 1), quantile) ** 2 * of_seeds) ** 0.5

    accuracy, own = best.by_seed.mean(), reach()
    others = {other: each for other, each in sources.items() if other != name}
    tied = [other for other, each in others.items() if accuracy - each.by_seed.mean() <= reach(each)]
    row = {
        "source": name,
        "accuracy": accuracy,
        "low": max(accuracy - own, 0),
        "high": min(accuracy + own, 1),
    }
    if before:
        untrained = _outcome(before, target, units)
        lead, paired = accuracy - untrained.by_seed.mean(), reach(untrained)
        row |= {"untrained": untrained.by_seed.mean(), "lead": lead}
        row |= {"lead_low": max(lead - paired, -1), "lead_high": min(lead + paired, 1)}
    return row | {"ties": len(tied), "tied": " | ".join(tied)}
