"""The networks' peers. This is imported only if PyTorch and transformers are installed."""

import jax
import torch
import torch.nn.functional as F
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True


def transformer(family, tower, **sizes):
    """A model of transformers with random weights, in float32."""
    kind = {
        "dinov2": transformers.Dinov2Config,
        "vit": transformers.ViTConfig,
        "bert": transformers.BertConfig,
    }[family]
    return transformers.AutoModel.from_config(kind(**tower._asdict(), **sizes)).eval()


def forward(model, inputs):
    """A function that gives the model's states of pixels or tokens, which start and end on the host."""
    model.to(DEVICE)

    @torch.inference_mode()
    def run():
        for batch in torch.from_numpy(inputs).split(16 if DEVICE == "cpu" else 64):
            batch = batch.to(DEVICE)
            model(batch if batch.ndim == 2 else batch.permute(0, 3, 1, 2) / 127.5 - 1)[0][:, 0].cpu()

    return run


def features(params, statistics, x):
    """Conv4 or ResNet-18 in PyTorch's own operations, on weights that bear their Flax names."""

    def layer(x, params, statistics, name, stride=1):
        kernel, norm = params[name.format("conv")]["kernel"], name.format("bn")
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        running, learned = statistics[norm], params[norm]
        return F.batch_norm(x, running["mean"], running["var"], learned["scale"], learned["bias"], True)

    if "conv4" in params:
        for block in "1234":
            x = F.max_pool2d(layer(x, params, statistics, "{}" + block).relu_(), 2)
        return x.permute(0, 2, 3, 1).flatten(1)
    x = F.max_pool2d(layer(x, params, statistics, "{}1", 2).relu_(), 3, 2, 1)
    for name in sorted(name for name in params if name.startswith("stage")):
        block = params[name], statistics[name]
        stride = 2 if "shortcut_conv" in params[name] else 1
        y = layer(layer(x, *block, "{}1", stride).relu_(), *block, "{}2")
        x = (y + (x if stride == 1 else layer(x, *block, "shortcut_{}", 2))).relu_()
    return x.mean((2, 3))


def steps(variables, batch, rate):
    """A function that takes so many steps of Adam, eagerly and channels-last, and returns the last loss."""

    def tensor(array, order=(3, 2, 0, 1)):
        result = torch.tensor(array, device=DEVICE)
        return result.permute(order).clone(memory_format=torch.channels_last) if array.ndim == 4 else result

    params = jax.tree.map(lambda array: tensor(array).requires_grad_(), variables["params"])
    statistics = jax.tree.map(tensor, variables["batch_stats"])
    images, labels = tensor(batch.images, (0, 3, 1, 2)), tensor(batch.labels).long()
    optimiser = torch.optim.Adam(jax.tree.leaves(params), rate, fused=True)

    def run(count):
        for _ in range(count):
            optimiser.zero_grad()
            pooled = features(params["backbone"], statistics["backbone"], images)
            logits = pooled @ params["head"]["kernel"] + params["head"]["bias"]
            loss = F.cross_entropy(logits, labels)
            loss.backward()
            optimiser.step()
        return loss.item()

    return run
