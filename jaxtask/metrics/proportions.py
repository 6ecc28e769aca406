"""The interval of an accuracy."""

import numpy as np
from scipy.special import ndtri


def wilson(accuracy: float, rows: float, level: float) -> tuple[float, float]:
    """Wilson's interval for a proportion, at any level. ``rows`` need not be a whole number."""
    z = ndtri((1 + level) / 2) ** 2 / rows
    reach = np.sqrt(z * accuracy * (1 - accuracy) + z**2 / 4)
    low, high = np.clip((accuracy + z / 2 + np.array([-reach, reach])) / (1 + z), 0, 1).tolist()
    return low, high
