import jax
import numpy as np
import pytest

from jaxtask.models import make_backbone
from jaxtask.models.description import describe, rebuild
from jaxtask.models.resnet12 import ResNet12
from tests.models.test_backbones import random_variables, shapes


def test_it_has_the_size_of_easyfsls_feat_resnet12_and_can_be_stored():
    maps, variables = shapes(backbone := make_backbone("resnet12"), 84)
    assert maps.shape == (2, 5, 5, 640) and rebuild(describe(backbone)) == backbone
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == 12_424_320


@pytest.mark.parametrize("train", [False, True])
def test_it_agrees_with_pytorch(train):
    torch = pytest.importorskip("torch")
    functional, backbone = torch.nn.functional, ResNet12(widths=(3, 4, 5, 6))
    variables = random_variables(backbone)
    images = np.random.default_rng(0).standard_normal((4, 35, 35, 3), dtype=np.float32)
    params, statistics = (jax.tree.map(torch.tensor, variables[kind]) for kind in ("params", "batch_stats"))

    def layer(x, name):
        kernel, norm = params[f"{name}_conv"]["kernel"], params[f"{name}_bn"] | statistics[f"{name}_bn"]
        x = functional.conv2d(x, kernel.permute(3, 2, 0, 1), padding="same")
        return functional.batch_norm(x, norm["mean"], norm["var"], norm["scale"], norm["bias"], train)

    x = torch.tensor(images).permute(0, 3, 1, 2)
    for block in (f"block{number}" for number in range(4)):
        y = functional.leaky_relu(layer(x, f"{block}_layer1"), 0.1)
        y = layer(functional.leaky_relu(layer(y, f"{block}_layer2"), 0.1), f"{block}_layer3")
        x = functional.max_pool2d(functional.leaky_relu(y + layer(x, f"{block}_shortcut"), 0.1), 2)
    with jax.default_matmul_precision("highest"):
        maps = jax.jit(lambda: backbone.apply(variables, images, train))()
    np.testing.assert_allclose(backbone.pool(maps), x.mean((2, 3)), rtol=1e-3, atol=1e-4)
