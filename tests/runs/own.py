"""A user's own parts."""

import numpy as np
import optax

from jaxtask.methods import Network, from_network
from tests.training.toy import Tiny


class Nearest(Network):
    scale: float

    def score(self, query, support, train):
        return -self.scale * abs(query[:, None] - support.mean(1)[None]).sum(-1)


def nearest(backbone, *, shot, scale=1.0):
    return from_network(Nearest(backbone, scale), shot=shot)


def tiny():
    return Tiny()


def first_classes(episodes, *, skip=0):
    task = episodes.classes[skip : skip + episodes.way]
    return lambda start, count: episodes.sample_tasks(np.tile(task, (count, 1)), start)


def signed(learning_rate, *, factor=1):
    return optax.sign_sgd(factor * learning_rate)
