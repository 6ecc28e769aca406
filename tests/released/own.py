"""A user's own parts, which a stored run names."""

import flax.linen as nn
import optax

from jaxtask.methods import Network, from_network


class Nearest(Network):
    scale: float

    def score(self, query, support, train):
        return -self.scale * abs(query[:, None] - support.mean(1)[None]).sum(-1)


def nearest(backbone, *, shot, scale=1.0):
    return from_network(Nearest(backbone, scale), shot=shot)


class Small(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        return nn.tanh(nn.Conv(4, (3, 3), strides=2)(images))

    def pool(self, features):
        return features.mean((1, 2))


def backwards(sampler):
    return lambda start, count: sampler.sample(1000 - start, count)


def plain(learning_rate):
    return optax.sgd(100 * learning_rate)
