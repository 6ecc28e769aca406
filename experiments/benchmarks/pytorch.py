"""The networks' peers, on the same kind of device as JAX. Only a peer's call imports this."""

import jax
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from experiments.benchmarks.timing import on_cpu
from jaxtask._core import defaults

DEVICE = "cpu" if on_cpu() else "cuda"
if DEVICE == "cuda" and not torch.cuda.is_available():
    raise ModuleNotFoundError("This PyTorch cannot use JAX's device.")
torch.backends.cudnn.benchmark = True
_WAY, _VALIDATION_EPISODES = 5, 200


def transformer(family, tower, **sizes):
    """A model of transformers with random weights, in float32."""
    import transformers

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


class ProtoNet(nn.Module):
    """A one-shot Conv4 ProtoNet that holds its images, so that a step needs nothing but an episode's rows."""

    def __init__(self, pixels):
        super().__init__()
        self.pixels = nn.Buffer(torch.tensor(pixels), persistent=False)
        self.layers = nn.Sequential()
        for channels in (3, 64, 64, 64):
            convolution = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(64), nn.MaxPool2d(2), nn.ReLU()])
        self.layers.to(memory_format=torch.channels_last)

    def embed(self, pixels):
        return self.layers(pixels.permute(0, 3, 1, 2) / 58 - 2).flatten(1)

    def forward(self, episode):
        """The loss of rows ``[way, 1 + query]``, whose images are shifted and mirrored at random."""
        rows, size = episode.flatten(), self.pixels.shape[1]
        shifts = torch.randint(-(size // 8), size // 8 + 1, (2, len(rows), 1), device=DEVICE)
        y, x = (torch.arange(size, device=DEVICE) + shifts).clamp(0, size - 1)
        x = torch.where(torch.rand(len(rows), 1, device=DEVICE) < 0.5, x, size - 1 - x)
        features = self.embed(self.pixels[rows[:, None, None], y[:, :, None], x[:, None]])
        logits = prototype_logits(features.unflatten(0, episode.shape))
        return -logits.log_softmax(-1).diagonal(0, -3, -1).mean()

    @torch.no_grad()
    def accuracy(self, episodes):
        """Each image is embedded once, however many episodes have it."""
        rows, places = episodes.unique(return_inverse=True)
        features = torch.cat([self.eval().embed(self.pixels[some]) for some in rows.split(256)])
        self.train()
        called = torch.cat([prototype_logits(features[some]).argmax(-1) for some in places.split(100)])
        return (called == torch.arange(_WAY, device=DEVICE)[:, None]).float().mean().item()


def prototype_logits(features):
    """``[..., way, query, way]`` from ``[..., way, 1 + query, width]``."""
    gaps = features[..., 1:, None, :] - features[..., None, None, :, 0, :]
    return -gaps.square().sum(-1) / features.shape[-1] ** 0.5


def protonet_trainer(data, steps, checkpoint, compiled):
    """A function from a seed to the test accuracy of a new run, with jaxtask's numbers of episodes.

    All runs share one module, so that it is compiled once, with CUDA graphs.
    """
    model = ProtoNet(data.images.pixels).to(DEVICE)
    loss_of = torch.compile(model, mode="reduce-overhead") if compiled else model
    members = np.argsort(data.classes, kind="stable").reshape(data.classes.max() + 1, -1)

    def draw(rng, split, count, query):
        classes = rng.permuted(np.tile(data.class_splits[split], (count, 1)), axis=1)[:, :_WAY]
        return torch.tensor(rng.permuted(members[classes], axis=2)[..., : 1 + query], device=DEVICE)

    def run(seed):
        rng, best = np.random.default_rng(seed), -1
        torch.manual_seed(seed)
        for layer in model.layers:
            getattr(layer, "reset_parameters", lambda: None)()
        optimiser = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
        validation = draw(rng, "val", _VALIDATION_EPISODES, defaults.TEST_QUERY)
        for step, episode in enumerate(draw(rng, "base", steps, defaults.TRAINING_QUERY), 1):
            optimiser.zero_grad()
            loss_of(episode.clone()).backward()  # Compiled kernels expect an aligned address.
            optimiser.step()
            due = step % defaults.VALIDATE_EVERY == 0 or step == steps
            if due and (accuracy := model.accuracy(validation)) > best:
                best = accuracy
                torch.save(model.state_dict(), checkpoint)
        model.load_state_dict(torch.load(checkpoint))
        return model.accuracy(draw(rng, "novel", defaults.EPISODES, defaults.TEST_QUERY))

    return run
