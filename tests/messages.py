"""Short messages about three topics."""

import numpy as np
import pandas as pd

TOPICS = {
    "card": ["card", "pin", "stolen", "chip", "wallet"],
    "loan": ["loan", "interest", "mortgage", "borrow", "debt"],
    "trip": ["flight", "hotel", "abroad", "airport", "luggage"],
}
FILLERS = ["please", "help", "my", "about", "the", "today", "why", "now"]


def messages(each=12, seed=0):
    rng = np.random.default_rng(seed)
    rows = [
        (" ".join(rng.permutation([*rng.choice(words, 3), *rng.choice(FILLERS, 3)])), topic)
        for topic, words in TOPICS.items()
        for _ in range(each)
    ]
    return pd.DataFrame(rows, columns=["text", "topic"])
