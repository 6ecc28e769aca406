"""Checks of a user's own code: that it reports its mode truly, and that it still fits a run's weights."""

from collections.abc import Mapping

import jax
import numpy as np

from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note
from jaxtask.methods import Batch, Method, Variables
from jaxtask.methods._checking import check_predictions
from jaxtask.runs.parts import Part
from jaxtask.runs.settings import TrainSettings

Shapes = Mapping[str, tuple[int, ...]]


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
