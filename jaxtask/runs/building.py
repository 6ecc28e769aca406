"""Builds a run's backbone, method, optimiser and episodes by their factories, and checks a user's own."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxtask._core import defaults
from jaxtask._core.digests import code_digest
from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note
from jaxtask.data import Dataset, Episodes, EpisodeSampler
from jaxtask.methods import Batch, Method, Variables
from jaxtask.methods._checking import check_predictions, require_shot
from jaxtask.methods._supervised import FrozenBackbone
from jaxtask.models.description import adapted, with_fixed_statistics
from jaxtask.runs.optimising import at_unit_rate, make_optimiser
from jaxtask.runs.options import Arguments, arguments_of, factory_of
from jaxtask.settings.parts import Factory, Part
from jaxtask.settings.training import TrainSettings
from jaxtask.training import AXIS, episode_batches
from jaxtask.training.loop import Sampler
from jaxtask.training.step import Adjustable

Shapes = Mapping[str, tuple[int, ...]]


def new_backbone(settings: TrainSettings, **use: Any) -> Any:
    """Builds a backbone that starts with random weights. ``use`` is as for ``make_backbone``."""
    factory: Any = factory_of(settings, "backbone")
    offered = {"dtype": jnp.float32, "axis_name": None, "keep_resolution": False} | use
    backbone = factory(**dict(arguments_of(settings, "backbone", **offered)))
    if not (isinstance(backbone, nn.Module) and hasattr(backbone, "pool")):
        raise InputError(
            f"{settings.backbone} gave {backbone!r:.60}. A backbone is a Flax module with "
            "__call__(images, train) and pool(features)."
        )
    try:
        hash(backbone)
    except TypeError as error:
        raise InputError(
            f"The fields of {settings.backbone} must be hashable ({error}). Use tuples for lists."
        ) from None
    return adapted(backbone, **{name: x for name, x in use.items() if x not in (None, False, jnp.float32)})  # type: ignore[arg-type]


def make_method(settings: TrainSettings, outputs: int, network: Any) -> Method:
    """The method, with ``outputs`` classes or attributes. Runs of one shape get the same object.

    ``network`` is the backbone, if it is pretrained.
    """
    recipe = settings.recipe
    use: dict[str, Any] = {
        "dtype": jnp.bfloat16 if settings.bfloat16 else jnp.float32,
        "axis_name": None if recipe.episodic else AXIS,
        "keep_resolution": recipe.keep_resolution,
    }
    if settings.freeze:
        backbone: Any = FrozenBackbone(recipe.to_unit)
    else:
        backbone = adapted(network, **use) if network else new_backbone(settings, **use)
    arguments = arguments_of(
        settings, "method", classes=outputs, attributes=outputs, way=settings.episode_way
    )
    versions = tuple(code_digest(part.factory) for part in settings.code)
    backbone = with_fixed_statistics(backbone) if settings.starts_from_probe else backbone
    method = _make_method(recipe.build, backbone, arguments, versions)
    if not isinstance(method, Method) or method.episodic != recipe.episodic:
        raise InputError(
            f"{settings.method} must return a jaxtask.methods.Method, which is episodic if and only if the "
            "factory takes shot. jaxtask.methods.check_method tests a factory."
        )
    return method


@lru_cache(maxsize=32)
def _make_method(build: Factory, backbone: Any, arguments: Arguments, _versions: object) -> Method:
    """``_versions`` keeps a method from outliving an edit, in a notebook, to what its factory names."""
    return build(backbone, **dict(arguments))


def optimiser_of(settings: TrainSettings) -> optax.GradientTransformation | Adjustable:
    """The run's optimiser, with its decays. A user's factory gets plain numbers, as it may branch on them."""
    name, arguments = settings.optimiser or defaults.OPTIMISER, dict(arguments_of(settings, "optimiser"))
    rate, decay = arguments.pop("learning_rate"), arguments.pop("weight_decay", settings.weight_decay)
    if isinstance(name, Part):
        version = code_digest(name.factory)
        return make_optimiser(name.factory, rate, decay, settings.layer_decay, version, **arguments)
    build = at_unit_rate(name, decay is not None, settings.layer_decay, **arguments)
    return Adjustable(build, rate, decay or 0.0)


def episodes_of(settings: TrainSettings, episodes: EpisodeSampler, dataset: Dataset) -> Sampler:
    """Each step's rows. A user's sampler is held to the shape and the rows of ``episodes``."""
    if (factory := factory_of(settings, "sampler")) is None:
        return episode_batches(episodes, batch=settings.batch)
    draw = factory(episodes, **dict(arguments_of(settings, "sampler", dataset=dataset)))
    draw, count = getattr(draw, "sample", draw), settings.batch
    shapes = [(count, episodes.way, size) for size in (episodes.shot, episodes.query)]
    labels = np.full(len(dataset.labels) + 1, -1)
    labels[episodes.rows] = episodes.labels

    def sample(step: int) -> np.ndarray:
        drawn = draw(step * count, count) if callable(draw) else None
        if not isinstance(drawn, Episodes) or [np.shape(drawn.support), np.shape(drawn.query)] != shapes:
            raise InputError(
                f"{settings.sampler} must return a function from (start, count) to so many Episodes, of the "
                "run's way, shot and query. Make them with episodes.sample_tasks(tasks, start)."
            )
        rows = np.concatenate([drawn.support, drawn.query], axis=-1)
        if (own := labels[rows.clip(-1, len(labels) - 1)]).min() < 0 or np.ptp(own, axis=-1).any():
            raise InputError(
                f"At step {step}, {settings.sampler} mixed two classes, or drew a row of no base class. Draw "
                "from episodes.classes alone, since the other classes are for testing."
            )
        return rows

    if not np.array_equal(sample(0), sample(0)):
        raise InputError(
            f"{settings.sampler} gives other episodes for the same start, so its run could not be resumed. "
            "Seed each draw by it, as in numpy.random.default_rng([episodes.seed, start])."
        )
    return sample


def shapes_of(examples: Batch, rows: np.ndarray, size: int) -> dict[str, tuple[int, ...]]:
    """The shape of each array of one episode or batch, as a method sees it. ``rows`` are a step's."""
    shapes = {name: column.shape[1:] for name, column in examples._asdict().items() if column is not None}
    if examples.images.ndim > 2:
        shapes["images"] = (size, size, 3)
    return {name: (*rows.shape[rows.ndim > 1 :], *shape) for name, shape in shapes.items()}


def _generated(shapes: Shapes) -> Batch:
    rng = np.random.default_rng(0)
    columns = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
    return Batch(**columns | {"labels": np.zeros(shapes["labels"], np.int32)})


def leak_notes(settings: TrainSettings, method: Method, shapes: Shapes) -> tuple[Note, ...]:
    """A warning if a user's episodic method, untrained, fails the part of ``check_method`` about queries."""
    if not (isinstance(settings.method, Part) and method.episodic):
        return ()
    require_shot(method, settings.shot)
    variables = jax.jit(method.init)(jax.random.key(0), episode := _generated(shapes))
    try:
        check_predictions(method, variables, episode, settings.shot)
    except InputError as fault:
        return (Note(f"The accuracy of {settings.method} may mislead. {fault}", "warning"),)
    return ()


def require_fitting_code(
    settings: TrainSettings, method: Method, shapes: Shapes, variables: Variables
) -> None:
    """Refuses code that has been edited so that it builds other weights than the run's."""
    built, kept = (
        {
            jax.tree_util.keystr(path, simple=True, separator="/"): x.shape
            for path, x in jax.tree.leaves_with_path(tree)
        }
        for tree in (jax.eval_shape(method.init, jax.random.key(0), _generated(shapes)), variables)
    )
    if differing := sorted({name for name, _ in built.items() ^ kept.items()}):
        raise InputError(
            f"The code of {' and '.join(settings.code)} no longer fits this run's weights, in "
            f"{listing(differing, 3)}. Restore the code that it was trained with, or train again."
        )
