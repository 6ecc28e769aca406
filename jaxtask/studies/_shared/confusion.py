"""Which labels are taken for which."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

COLUMNS = ["label", "predicted", "count", "share"]


def confusion_table(names: Sequence[str], truth: np.ndarray, called: np.ndarray) -> pd.DataFrame:
    """A row for each pair that occurs: its ``count``, and the ``share`` that this is of the label's examples.

    >>> confusion_table(["cat", "dog"], np.array([0, 0, 1]), np.array([0, 1, 1])).values.tolist()
    [['cat', 'cat', 1, 0.5], ['cat', 'dog', 1, 0.5], ['dog', 'dog', 1, 1.0]]
    """
    pairs, counts = np.unique_counts(truth.astype(np.int64) * len(names) + called)
    label, predicted = np.divmod(pairs.ravel(), len(names))
    text, shares = np.array(names, object), counts / np.bincount(truth.ravel())[label]
    return pd.DataFrame(dict(zip(COLUMNS, (text[label], text[predicted], counts, shares), strict=True)))
