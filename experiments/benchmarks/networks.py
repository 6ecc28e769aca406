"""Encoders and training steps beside PyTorch's. The networks have published sizes and random weights."""

import tempfile
from functools import cache, partial

import numpy as np

from experiments.benchmarks.timing import (
    ANYWHERE,
    Benchmark,
    Case,
    Peer,
    difference,
    empty_cache,
    in_float64,
    on_cpu,
)

_TOWERS = {"dinov2": (384, 1536, 6, 12), "vit": (768, 3072, 12, 12), "bert": (384, 1536, 12, 6)}
_PATCHES = {"dinov2": 14, "vit": 16}
_TOLERANCES = {"float32": 5e-3, "bfloat16": 5e-2}  # A GPU's float32 is TF32, and a TPU's is bfloat16.
_RATE = 1e-3


def scaled(count):
    """An accelerator gets more work, so that its time is not that of starting."""
    return count if on_cpu() else 32 * count


def tolerance(precision="float32"):
    import jax

    return _TOLERANCES["bfloat16" if jax.default_backend() == "tpu" else precision]


def tower_of(family, toy):
    from jaxtask.models.transformer import Tower

    return Tower(*((12, 48, 2, 1) if toy else _TOWERS[family]), "gelu", 1e-6)


def random_variables(initialise, *inputs):
    """Drawn in NumPy, so that nothing is compiled or held on a device before the first call."""
    import jax

    rng = np.random.default_rng(0)
    return jax.tree.map_with_path(
        lambda path, x: 0.02 * rng.standard_normal(x.shape, np.float32) + np.float32("scale" in path[-1].key),
        jax.eval_shape(initialise, jax.random.key(0), *inputs),
    )


def image_encoder(family, size, toy):
    from jaxtask.models import Encoder, Framing, VisionTransformer

    network = VisionTransformer(family, tower_of(family, toy), _PATCHES[family], size // _PATCHES[family])
    variables = random_variables(partial(network.init, train=False), np.zeros((1, size, size, 3), np.float32))
    return Encoder(network, variables, None, Framing(size, size * 8 // 7, 3))


def float64_features(encoder, pixels):
    import jax

    from jaxtask.models import normalise

    with in_float64():
        network = encoder.backbone.clone(dtype=float)
        embed = jax.jit(
            lambda variables, x: network.pool(network.apply(variables, normalise(x).astype(float), False))
        )
        return np.asarray(embed(encoder.variables, pixels))


def embedding(encoder, pixels, precision="float32"):
    """A function that gives the features of decoded pixels, as extraction does."""
    from jaxtask.data import Images
    from jaxtask.runs.opening import open_model

    model = open_model(encoder, precision=precision).model
    return partial(model.embed, Images(pixels, None, np.ones(len(pixels), bool)), np.arange(len(pixels)))


def images(folder, toy, family, size, count, precision):
    encoder = image_encoder(family, size := 32 if toy else size, toy)
    pixels = np.random.default_rng(0).integers(0, 256, (scaled(count), size, size, 3), np.uint8)

    @cache
    def peer():
        from experiments.benchmarks import pytorch

        model = pytorch.transformer(
            family, encoder.backbone.tower, image_size=size, patch_size=_PATCHES[family]
        )
        return pytorch.forward(model, pixels)

    return Case(
        embedding(encoder, pixels, precision),
        lambda found: difference(found[:2], float64_features(encoder, pixels[:2])),
        tolerance(precision),
        [Peer("PyTorch, float32", lambda: peer()())],
    )


def tokens(folder, toy, precision):
    import jax

    from jaxtask.models.description import rounded
    from jaxtask.models.transformer import Bert

    words = np.random.default_rng(0).integers(0, 1000, (scaled(4), 16, 64), np.int32)
    network = Bert(tower_of("bert", toy), 1000, 64, 2, precision)
    places = np.tile(np.arange(64, dtype=np.int32), (16, 1)), np.ones((16, 64), np.int32)
    variables = random_variables(network.init, words[0], *places)
    apply, held = jax.jit(network.apply), jax.device_put(rounded(variables, precision))

    def ours():
        with jax.default_matmul_precision("highest"):
            return jax.device_get([apply(held, batch, *places) for batch in words])

    def error(found):
        with in_float64():
            wide = jax.tree.map(np.float64, variables)
            return difference(
                found[0], np.asarray(jax.jit(network.clone(dtype=float).apply)(wide, words[0], *places))
            )

    @cache
    def peer():
        from experiments.benchmarks import pytorch

        return pytorch.forward(
            pytorch.transformer("bert", network.tower, vocab_size=1000), words.reshape(-1, 64)
        )

    return Case(ours, error, _TOLERANCES[precision], [Peer("PyTorch, float32", lambda: peer()())])


def write_photos(folder, count, size):
    """JPEGs with a camera's grain, in two classes. At 12 megapixels each has 3.4 MB."""
    from PIL import Image

    rng = np.random.default_rng(0)
    grain = rng.integers(-7, 8, (*size[::-1], 1), np.int16)
    for number in range(count):
        smooth = Image.fromarray(rng.integers(0, 256, (30, 40, 3), np.uint8)).resize(size, Image.BILINEAR)
        (own := folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8)).save(
            own / f"{number}.jpg", quality=92
        )
    return folder


def jpegs(folder, toy):
    """From files to features, with an empty cache. The peer is our own encoder, given the decoded pixels."""
    from jaxtask.data import load, load_images
    from jaxtask.runs import extract_features
    from jaxtask.runs.opening import open_model

    photos = load(write_photos(folder / "photos", *((4, (80, 60)) if toy else (32, (4000, 3000)))))
    encoder = open_model(published := image_encoder("dinov2", 28 if toy else 224, toy))
    with empty_cache(folder):
        pixels = np.array(load_images(photos, size=encoder.framing).pixels)

    def ours():
        with empty_cache(folder):
            return extract_features(photos, encoder).values

    def error(found):
        return difference(found[:2], float64_features(published, pixels[:2]))

    return Case(ours, error, tolerance(), [Peer("The encoder alone", embedding(encoder, pixels))])


def training(folder, toy, backbone, size, count):
    """Forward, backward and Adam, on a batch that is on the device. The first loss is checked."""
    import jax
    import optax

    from jaxtask.methods import Batch, supervised
    from jaxtask.models import make_backbone

    rng, shape = np.random.default_rng(0), (4, 16, 16) if toy else (count, size, size)
    batch = Batch(rng.standard_normal((*shape, 3), np.float32), rng.integers(0, 5, shape[0], np.int32))
    method, optimiser = supervised(make_backbone(backbone), classes=5), optax.adam(_RATE)
    variables = jax.tree.map(np.array, jax.jit(method.init)(jax.random.key(0), batch))

    @partial(jax.jit, donate_argnums=0)
    def step(state, batch):
        params, statistics, moments = state
        (loss, outcome), gradient = jax.value_and_grad(
            lambda params: method.loss({"params": params, "batch_stats": statistics}, batch), has_aux=True
        )(params)
        updates, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(params, updates), outcome.batch_stats, moments), loss

    state = variables["params"], variables["batch_stats"], jax.jit(optimiser.init)(variables["params"])
    state, held = jax.device_put((jax.tree.map(np.array, state), batch))

    def ours():
        nonlocal state
        losses = []
        for _ in range(scaled(1)):
            state, loss = step(state, held)
            losses.append(loss)
        return float(jax.block_until_ready((state, losses))[1][0])

    @cache
    def first_loss():
        with in_float64():
            wide = supervised(make_backbone(backbone, dtype=float), classes=5)
            return float(jax.jit(wide.loss)(variables, batch)[0])

    @cache
    def peer():
        from experiments.benchmarks import pytorch

        steps = pytorch.steps(variables, batch, _RATE)
        if not difference(loss := steps(1), first_loss()) <= tolerance():
            raise ArithmeticError(f"PyTorch's first loss is {loss}, and should be {first_loss()}.")
        return steps

    peers = [Peer("PyTorch", lambda: peer()(scaled(1)))]
    return Case(ours, lambda found: difference(found, first_loss()), tolerance(), peers)


def loop(folder, toy, steps):
    """All of ``fit``, with its run folder. The peer scans the same step, and logs nothing."""
    import jax
    import optax

    from experiments.benchmarks.dense import Dense
    from jaxtask.methods import Batch, supervised
    from jaxtask.training import fit, shuffled_batches

    rng, steps = np.random.default_rng(0), 120 if toy else steps
    examples = Batch(rng.standard_normal((2048, 64), np.float32), rng.integers(0, 10, 2048, np.int32))
    method, optimiser = supervised(Dense(), classes=10), optax.adam(_RATE)
    sample = shuffled_batches(np.arange(2048), batch=32)
    initial = {"params": random_variables(method.init, examples)["params"]}
    held, rows = jax.device_put((examples, np.array([sample(step) for step in range(min(steps, 10_000))])))

    @jax.jit
    def scan(params, examples, rows):
        def step(state, rows):
            params, moments = state
            batch = jax.tree.map(lambda column: column[rows], examples)
            loss, gradient = jax.value_and_grad(
                lambda params: method.loss({"params": params, "batch_stats": {}}, batch)[0]
            )(params)
            updates, moments = optimiser.update(gradient, moments)
            return (optax.apply_updates(params, updates), moments), loss

        return jax.lax.scan(step, (params, optimiser.init(params)), rows)

    def ours():
        given = {
            "optimiser": optimiser,
            "steps": steps,
            "initial": initial,
            "devices": jax.local_devices()[:1],
        }
        return fit(method, examples, sample, folder=tempfile.mkdtemp(dir=folder), **given).log[0]["loss"]

    def peer():
        return jax.block_until_ready(scan(initial["params"], held, rows))[1]

    peers = [Peer("A bare `scan`", peer, len(rows) / steps)]
    return Case(ours, lambda found: difference(found, np.mean(peer()[:50])), tolerance(), peers)


BENCHMARKS = [
    Benchmark("`fit` of a small dense network, 10,000 steps", loop, (10_000,), ANYWHERE),
    Benchmark("Conv4 step, 105 images at 32 px", training, ("conv4", 32, 105)),
    Benchmark("Conv4 step, 105 images at 84 px", training, ("conv4", 84, 105)),
    Benchmark("ResNet-18 step, 64 images at 64 px", training, ("resnet18", 64, 64)),
    Benchmark("ResNet-18 step, 16 images at 224 px", training, ("resnet18", 224, 16), ANYWHERE),
    Benchmark("DINOv2-small at 98 px, float32", images, ("dinov2", 98, 52, "float32")),
    Benchmark("DINOv2-small at 98 px, bfloat16", images, ("dinov2", 98, 52, "bfloat16")),
    Benchmark("DINOv2-small at 224 px, float32", images, ("dinov2", 224, 16, "float32"), ANYWHERE),
    Benchmark("DINOv2-small at 224 px, bfloat16", images, ("dinov2", 224, 16, "bfloat16")),
    Benchmark("ViT-B/16 at 224 px, float32", images, ("vit", 224, 8, "float32")),
    Benchmark("ViT-B/16 at 224 px, bfloat16", images, ("vit", 224, 8, "bfloat16")),
    Benchmark("MiniLM-L6, float32", tokens, ("float32",)),
    Benchmark("MiniLM-L6, bfloat16", tokens, ("bfloat16",)),
    Benchmark("DINOv2-small from 12-megapixel JPEGs", jpegs),
]
