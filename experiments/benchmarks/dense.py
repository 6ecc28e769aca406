"""A network so small that its time is that of the loop around it."""

import flax.linen as nn


class Dense(nn.Module):
    """One layer on 64 features, or on the first channel of an 8 x 8 image."""

    pool = staticmethod(lambda features: features)

    @nn.compact
    def __call__(self, x, train):
        return nn.relu(nn.Dense(64)(x.reshape(len(x), 64, -1)[..., 0]))
