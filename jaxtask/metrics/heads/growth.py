"""How a head's accuracy grows with its training rows, on the probit scale, where growth is nearly regular."""

from typing import Any, NamedTuple

import numpy as np

from jaxtask.metrics._backend import namespace, special


class Growth(NamedTuple):
    """The constants that ``experiments/growth.py`` fits on the design part of the real data.

    Attributes:
        early: The gain for each e-fold of rows, up to the pilot's size, where classes have few rows.
        rows_to_halve: The rows per class at which gains are half as large.
        later: The gain for each e-fold of rows beyond the pilot's size.
        trust_in_slope: The weight that a projection gives to the slope of the task's own curve.
        doubt_of_gain: The standard deviation of a projected gain, as a share of it.
        doubt_of_fold: The standard deviation that each e-fold of rows adds.
        worth_of_row: Held-out errors share their training rows, so a row counts for less than one.
        shared_luck: How much less again near chance, between two classes, where those errors agree most.
    """

    early: float = 0.5
    rows_to_halve: float = 7.9
    later: float = 0.41
    trust_in_slope: float = 0.59
    doubt_of_gain: float = 0.47
    doubt_of_fold: float = 0.005
    worth_of_row: float = 0.79
    shared_luck: float = 0.33


GROWTH = Growth()


def with_all_rows(held_out: Any, growth: Growth = GROWTH) -> Any:
    """The accuracy of the head that is fitted to all rows. The heads of the folds saw fewer."""
    xp = namespace(held_out)
    rate = growth.early * learned(held_out) / (1 + held_out.rows / held_out.classes / growth.rows_to_halve)
    start, ndtr = probit(held_out.accuracy, held_out.rows), special(held_out).ndtr
    return xp.clip(
        held_out.accuracy + ndtr(start - rate * xp.log(held_out.trained_share)) - ndtr(start), 0, 1
    )


def learned(held_out: Any) -> Any:
    """How far the head beats the majority class, from 0 (not at all) to 1."""
    lead = probit(held_out.accuracy, held_out.rows) - probit(held_out.majority, held_out.rows)
    return namespace(lead).tanh(namespace(lead).maximum(lead, 0))


def probit(accuracy: Any, rows: Any) -> Any:
    """The probit of an accuracy, kept finite by staying half a row away from 0 and 1."""
    return special(accuracy).ndtri(namespace(accuracy).clip(accuracy, 0.5 / rows, 1 - 0.5 / rows))


def wilson(accuracy: float, rows: float, level: float) -> tuple[float, float]:
    """Wilson's interval for a proportion, at any level. ``rows`` need not be a whole number."""
    z = special().ndtri((1 + level) / 2) ** 2 / rows
    reach = np.sqrt(z * accuracy * (1 - accuracy) + z**2 / 4)
    low, high = np.clip((accuracy + z / 2 + np.array([-reach, reach])) / (1 + z), 0, 1).tolist()
    return low, high
