"""The one classifier on frozen features, which every estimate describes and every frozen run keeps."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtask._core import defaults, sampling
from jaxtask._core.errors import InputError, suggest
from jaxtask.metrics._checks import (
    Array,
    as_array,
    as_floats,
    as_task_mask,
    namespace,
    nan_unless,
    require,
    require_shape,
    require_size,
    traced,
)
from jaxtask.metrics.heads._choice import FORMS, PENALTIES, Chosen, HeldOut, choose
from jaxtask.metrics.heads.forms import Rule, in_pieces, most_landmarks, similarity
from jaxtask.metrics.heads.growth import with_all_rows
from jaxtask.metrics.heads.scaling import Scaling
from jaxtask.metrics.labels import as_groups, as_labels, encode

_NOT_FINITE = "features holds NaN or infinity. Check the model that made it."
_MOST_AXES = 8192
_ENTRIES_AT_ONCE = 2**23  # rows x classes of the tasks that share a fit


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Head:
    """A fitted classifier, as ``fit_head`` returns. It is a pytree, so it passes into and out of ``jit``.

    Attributes:
        choice: The index of its form among "linear", "kernel" and "prototypes".
        scaling: How features are centred and scaled.
        rule: How scaled features become logits.
        held_out: Each training row's cross-validated prediction, and their summary.
        labels: The label of each class, if the labels were traced.
        names: The label of each class, if the labels were not traced.
    """

    choice: Any
    scaling: Scaling
    rule: Rule
    held_out: HeldOut
    labels: Any = None
    names: tuple[Any, ...] = field(default=(), metadata={"static": True})

    def __repr__(self) -> str:
        if traced(self) or getattr(self.choice, "ndim", None) != 0:
            return "<Head>"
        tested = "untested" if np.isnan(self.accuracy) else f"{self.accuracy:.1%} on held-out rows"
        return f"<Head: {self.form}, {len(self.classes):,} classes, {tested}>"

    @property
    def form(self) -> str:
        """The chosen form, which is "linear", "kernel" or "prototypes"."""
        return FORMS[int(self.choice)]

    @property
    def accuracy(self) -> Array:
        """The cross-validation accuracy, raised a little since each fold's head saw fewer rows."""
        return with_all_rows(self.held_out)

    @property
    def classes(self) -> Array:
        """The label of each column of the probabilities."""
        if self.labels is not None:
            return self.labels
        numbers = all(isinstance(name, int | float) for name in self.names)
        return np.array(self.names) if numbers else np.fromiter(self.names, object)

    def logits(self, features: ArrayLike) -> Array:
        """The logits, ``[rows, classes]``."""
        return logits_of([self], features)[0]

    def probabilities(self, features: ArrayLike) -> Array:
        """Class probabilities ``[rows, classes]``, calibrated on held-out rows."""
        logits = self.logits(features)
        odds = namespace(logits).exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def predict(self, features: ArrayLike) -> Array:
        """``[rows]``: the likeliest labels, as they were given."""
        best, classes = self.logits(features).argmax(1), self.classes
        if traced(best) and classes.dtype == object:
            raise InputError(
                "Text labels cannot leave a jitted function. Return the probabilities, or use numbers."
            )
        return namespace(best, classes).asarray(classes)[best]


def logits_of(heads: Sequence[Head], features: ArrayLike) -> list[Array]:
    """Each head's logits. Heads that were fitted together compare a row with their landmarks only once."""
    x = as_array(features)
    x = x if x.dtype == np.float64 else as_floats(x)
    require_shape("features", x, rows=None, width=len(heads[0].scaling.centre))
    xp = namespace(x, heads)
    heads = jax.tree.map(np.asarray, heads) if xp is np else heads
    require(namespace(x).isfinite(x), _NOT_FINITE)

    def joined(some: Array) -> Array:
        seen, parts = dict[int, tuple[Array, Array]](), []
        for head in heads:
            rule = head.rule
            if (key := id(rule.landmarks)) not in seen:  # Heads that share landmarks share their scaling.
                points = head.scaling(some)
                seen[key] = points, similarity(points, rule.landmarks, rule.sharpness)
            parts.append(seen[key][0] @ rule.weights + seen[key][1] @ rule.coefficients + rule.bias[None])
        return xp.where(xp.isfinite(some).all(1, keepdims=True), xp.concatenate(parts, 1), np.nan)

    with jax.default_matmul_precision("highest"):
        return xp.split(in_pieces(joined, x), np.cumsum([len(head.rule.bias) for head in heads])[:-1], 1)


def forms_of(head: str) -> tuple[str, ...]:
    """The forms that the option ``head`` chooses among. An unknown name is an error."""
    if head not in (defaults.HEAD, *FORMS):
        raise InputError(f"There is no head {head!r}. {suggest(head, (defaults.HEAD, *FORMS))}")
    return FORMS if head == defaults.HEAD else (head,)


def fit_head(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    head: str = defaults.HEAD,
    num_classes: int | None = None,
    where: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Any:
    """Fits ridge regression, kernel ridge and prototypes, and returns the best on held-out rows.

    Ten-fold cross-validation chooses the form, its penalty and whether to standardise the columns, by
    the Brier score of calibrated probabilities. Above some thousands of rows the kernel is approximated, so
    that time grows linearly.

    Args:
        features: ``[n, D]``, of any scale. No gradient flows through the fit.
        labels: ``[n]``, for one ``Head``. ``[n, T]`` gives a tuple of them, and tasks that hold out the same
            rows share their factorisations. NaN and None are missing.
        head: "linear", "kernel" or "prototypes" fixes the form. It is static under ``jit``.
        num_classes: Promises labels from 0 to K - 1. Give it under ``jit``.
        where: ``[n]`` or ``[n, T]`` mask of the labels that count.
        groups: ``[n]``: rows of one value, such as a subject's, are held out together.

    >>> head = fit_head([[0.0], [0.1], [0.2], [1.0], [1.1], [1.2]], ["a", "a", "a", "b", "b", "b"])
    >>> float(head.accuracy), head.predict([[0.3], [0.9]]).tolist()
    (1.0, ['a', 'b'])
    """
    forms = forms_of(head)
    x, given, codes, sizes, units, ok = _check_inputs(features, labels, num_classes, where, groups)
    classes: list[dict[str, Any]] = [{"names": tuple(range(size))} for size in sizes]
    if num_classes is None:
        columns, classes = zip(*map(_classes, given.T, codes.T), strict=True)  # type: ignore[assignment]
        codes = namespace(columns).stack(columns, 1)
    counts = [len(own.get("names") or own.get("labels", ())) for own in classes]
    whole = where is None and groups is None and jnp.issubdtype(given.dtype, jnp.integer)
    chosen = nan_unless(ok, _fit_tasks(x, codes, units, counts, forms, whole, False))
    heads = tuple(Head(*own[:4], **named) for own, named in zip(chosen, classes, strict=True))
    return heads if np.ndim(labels) > 1 else heads[0]


class Probe(NamedTuple):
    """The linear head as plain arrays. For labels ``[n, T]``, each has a task axis after any rows or width.

    Classes are in the order of their labels, or of first appearance if those are not numbers.

    Attributes:
        accuracy: The accuracy to expect on new rows, as in `Head`.
        predictions: ``[n]``: each labelled row's held-out prediction, as a label. Other rows keep their own.
        probabilities: ``[n, classes]``, held out and calibrated; 0 in rows without a label.
        log_loss: The mean held-out loss, in nats. H(Y) minus this is the usable information.
        weights: ``[D, classes]``. The logits of raw features are ``features @ weights + bias``.
        bias: ``[classes]``.
        penalty: The chosen ridge penalty, for features centred and scaled to a mean squared length of 1.
        trained_share: The share of the rows on which a held-out prediction was fitted, on average.
    """

    accuracy: Array
    predictions: Array
    probabilities: Array
    log_loss: Array
    weights: Array
    bias: Array
    penalty: Array
    trained_share: Array


_TASK_AXES = Probe(0, 1, 1, 0, 1, 0, 0, 0)  # type: ignore[arg-type]


def probe(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    num_classes: int | None = None,
    where: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Probe:
    """The head of ``fit_head(..., head="linear")``, with its scaling folded into its weights and bias.

    The arguments are those of `fit_head`. So are the logits, except that a `Head` first shortens any row
    that is over four times as far from the centre as is usual.

    >>> found = probe([[0.0], [0.1], [0.2], [1.0], [1.1], [1.2]], ["a", "a", "a", "b", "b", "b"])
    >>> float(found.accuracy), found.predictions.tolist()
    (1.0, ['a', 'a', 'a', 'b', 'b', 'b'])
    """
    x, given, codes, sizes, units, ok = _check_inputs(features, labels, num_classes, where, groups)
    require_size("The probabilities", codes.size * max(sizes), "Give fewer rows or tasks.")
    whole = where is None and groups is None and jnp.issubdtype(given.dtype, jnp.integer)
    chosen = _fit_tasks(x, codes, units, [max(sizes)] * len(sizes), ("linear",), whole, True)
    probes = nan_unless(ok, list(map(_as_probe, chosen, given.T, codes.T)))
    if np.ndim(labels) == 1:
        return probes[0]
    return jax.tree.map(lambda axis, *tasks: namespace(tasks).stack(tasks, axis), _TASK_AXES, *probes)


def _as_probe(chosen: Chosen, given: Array, codes: Array) -> Probe:
    xp, held_out = namespace(chosen), chosen.held_out
    weights = chosen.scaling.factor[:, None] * chosen.rule.weights
    row_of_class = (codes[:, None] == np.arange(weights.shape[1])[None]).argmax(0)
    rows = xp.where(codes < 0, np.arange(len(codes)), xp.asarray(row_of_class)[held_out.predictions])
    return Probe(
        accuracy=with_all_rows(held_out),
        predictions=xp.asarray(given)[rows],
        probabilities=chosen.probabilities,
        log_loss=held_out.log_loss,
        weights=weights,
        bias=chosen.rule.bias - (chosen.scaling.centre[:, None] * weights).sum(0),
        penalty=xp.asarray(PENALTIES["linear"], weights.dtype)[chosen.candidate],
        trained_share=held_out.trained_share,
    )


def _check_inputs(features: Any, labels: Any, num_classes: Any, where: Any, groups: Any) -> tuple[Any, ...]:
    x = as_array(features)
    x = x if x.dtype == jax.dtypes.canonicalize_dtype(float) else as_floats(features)
    require_shape("features", x, rows=None, width=None)
    given = as_labels("labels", labels, rows=len(x), **({"tasks": None} if np.ndim(labels) > 1 else {}))
    given = given.reshape(len(x), -1)
    mask, ok = as_task_mask(where, *given.shape)
    codes, sizes, valid, complete = encode("labels", given, num_classes, mask)
    if min(x.shape) > _MOST_AXES:
        raise InputError(
            f"A head takes at most {_MOST_AXES:,} rows or features, not {x.shape}. Only one of the two may "
            "be larger: reduce either."
        )
    require_size("The scores", len(x) * max(sizes), "Give fewer rows or classes, and num_classes under jit.")
    if not complete:
        x = namespace(x, codes).where((codes >= 0).any(1, keepdims=True), x, 0)
    ok &= require(namespace(x).isfinite(x), _NOT_FINITE)
    units = np.arange(len(x)) if groups is None else as_groups(groups, len(x))
    for column in codes.T:
        ok &= _require_two(column, column, "classes. Label rows of another class")
        ok &= _require_two(column, units, "groups, since each is held out whole. Leave out the groups")
    return x, given, codes, sizes, units, ok & (valid if valid is True else jnp.all(valid))


def _fit_tasks(
    x: Array, codes: Array, units: Array, counts: list[int], forms: tuple[str, ...], whole: bool, keep: bool
) -> list[Chosen]:
    with jax.default_matmul_precision("highest"):
        if traced(x, codes, units):
            return _compiled(x, codes, units, tuple(counts), forms, whole)
        return _on_host(np.asarray(x), np.asarray(codes, np.int32), units, counts, forms, keep)


def _classes(given: Array, codes: Array) -> tuple[Array, dict[str, Any]]:
    """Codes in the order of the labels, and the labels that they stand for."""
    if traced(given):
        slots = jnp.where(codes < 0, len(codes), codes)
        return codes, {"labels": jnp.zeros_like(given).at[slots].set(given, mode="drop")}
    if traced(codes):  # Only the mask is traced, so every label has a class.
        own, named = _classes(given, encode("labels", given[:, None]).codes[:, 0])
        return jnp.where(codes < 0, -1, own), named
    present, rows = np.unique(np.append(codes, -1), return_index=True)
    found, order = given[rows[1:]].tolist(), list(range(len(rows) - 1))
    with suppress(TypeError):  # Labels of mixed types have no order.
        order = sorted(order, key=found.__getitem__)
    ordered, names = (
        np.append(-1, np.argsort(order))[np.searchsorted(present, codes)],
        [found[i] for i in order],
    )
    return ordered, {"names": tuple(name.item() if isinstance(name, np.generic) else name for name in names)}


def _require_two(codes: Array, values: Array, what: str) -> Any:
    xp, used = namespace(codes, values), codes >= 0
    differs = used & (values != xp.asarray(values)[used.argmax()])
    return require(
        differs.any(), f"The labelled rows have one class or group, or none. A head needs two {what}."
    )


def _on_host(
    x: Array, codes: Array, units: Array, counts: list[int], forms: tuple[str, ...], keep: bool
) -> list[Chosen]:
    """Each task is fitted to its own rows alone, so that its companions change nothing."""
    plans: dict[tuple[bytes, int], tuple[np.ndarray, list[int]]] = {}
    for task, column in enumerate(codes.T):
        # Unless rows are few, the folds depend only on which have a label.
        folds = sampling.folds(column, units) if sampling.are_few(column, units) else None
        key = (column >= 0 if folds is None else folds).tobytes(), most_landmarks(counts[task])
        if key not in plans:
            plans[key] = sampling.folds(column, units) if folds is None else folds, []
        plans[key][1].append(task)
    chosen: dict[int, Chosen] = {}
    for folds, alike in plans.values():
        used = folds >= 0
        own, each = x if used.all() else x[used], max(_ENTRIES_AT_ONCE // (len(x) * max(counts)), 1)
        for tasks in (alike[start : start + each] for start in range(0, len(alike), each)):
            found = choose(
                own, codes[used][:, tasks], folds[used], units[used], [counts[task] for task in tasks], forms
            )
            chosen |= {task: _in_place(one, used, keep) for task, one in zip(tasks, found, strict=True)}
    return [chosen[task] for task in range(len(counts))]


def _in_place(chosen: Chosen, used: np.ndarray, keep: bool) -> Chosen:
    places, held = used.cumsum() - 1, chosen.held_out
    rows = [np.where(used, values[places], fill) for values, fill in zip(held, (-1, 0, 0), strict=False)]
    probabilities = chosen.probabilities[places] * used[:, None] if keep else None
    return chosen._replace(held_out=HeldOut._make([*rows, *held[3:]]), probabilities=probabilities)


@partial(jax.jit, static_argnames=("counts", "forms", "whole"))
def _compiled(
    x: Array, codes: Array, units: Array, counts: tuple[int, ...], forms: tuple[str, ...], whole: bool
) -> list[Chosen]:
    """Tasks share a fit where the labels are ``whole`` and so many that their folds must be the same."""
    x, codes = jax.lax.stop_gradient(x), codes.astype(np.int32)
    if whole and len(x) >= sampling.FEW * max(counts) and len({*map(most_landmarks, counts)}) == 1:
        return choose(x, codes, sampling.folds(codes[:, 0], units), units, counts, forms)
    return [
        choose(x, column[:, None], sampling.folds(column, units), units, [count], forms)[0]
        for column, count in zip(codes.T, counts, strict=True)
    ]
