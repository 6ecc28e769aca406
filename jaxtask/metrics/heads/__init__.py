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
from jaxtask._core.errors import suggest
from jaxtask.metrics import _checks as check
from jaxtask.metrics._backend import Array, map_chunks, namespace, traced
from jaxtask.metrics._checks import checked, require
from jaxtask.metrics.heads.forms import FORMS, Rule, Scaling, most_landmarks, similarity
from jaxtask.metrics.heads.growth import with_all_rows
from jaxtask.metrics.heads.selection import PENALTIES, Candidate, HeldOut, choose, softmax
from jaxtask.metrics.labels import MISSING, as_groups, as_labels, encode, equal_rows, if_testable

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
        columns: The names of the features, if they came as a DataFrame.
        held_out_logits: ``[n, classes]``, if it was fitted ``with_logits``.
    """

    choice: Any
    scaling: Scaling
    rule: Rule
    held_out: HeldOut
    labels: Any = None
    names: tuple[Any, ...] = field(default=(), metadata={"static": True})
    columns: tuple[Any, ...] = field(default=(), metadata={"static": True})
    held_out_logits: Any = None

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
        return softmax(self.logits(features))

    def predict(self, features: ArrayLike) -> Array:
        """``[rows]``: the likeliest labels, as they were given."""
        best, classes = self.logits(features).argmax(1), self.classes
        require(
            classes.dtype != object or not traced(best),
            "Text labels cannot leave a jitted function. Return the probabilities, or use numbers.",
        )
        return namespace(best, classes).asarray(classes)[best]


def logits_of(heads: Sequence[Head], features: ArrayLike) -> list[Array]:
    """Each head's logits. Heads that were fitted together compare a row with their landmarks only once."""
    if heads[0].columns and hasattr(features, "iloc") and hasattr(features, "columns"):
        fitted = features.iloc[:0, :0].reindex(columns=list(heads[0].columns))
        check.require_aligned("columns", **{"The head's training rows": fitted}, features=features)
    x, width = check.to_array(features), len(heads[0].scaling.centre)
    rounded = check.as_floats("features", x, copy=False, rows=None, width=width)  # As the training rows were.
    x = rounded.astype(np.float64, copy=False) if x.dtype == np.float64 else rounded
    check.finite_rows("features", x)
    xp = namespace(x, heads)
    heads = jax.tree.map(np.asarray, heads) if xp is np else heads

    def side_by_side(rows: Array) -> Array:
        seen, parts = dict[int, tuple[Array, Array]](), []
        for head in heads:
            rule = head.rule
            if (key := id(rule.landmarks)) not in seen:  # Heads that share landmarks share their scaling.
                points = head.scaling(rows)
                seen[key] = points, similarity(points, rule.landmarks, rule.sharpness)
            parts.append(seen[key][0] @ rule.weights + seen[key][1] @ rule.coefficients + rule.bias[None])
        return xp.where(xp.isfinite(rows).all(1, keepdims=True), xp.concatenate(parts, 1), np.nan)

    with jax.default_matmul_precision("highest"):
        return xp.split(
            map_chunks(side_by_side, x), np.cumsum([len(head.rule.bias) for head in heads])[:-1], 1
        )


def forms_of(head: str) -> tuple[str, ...]:
    """The forms that the option ``head`` chooses among. An unknown name is an error."""
    names = (defaults.HEAD, *FORMS)
    require(head in names, lambda: f"There is no head {head!r}. {suggest(head, names)}")
    return FORMS if head == defaults.HEAD else (head,)


@checked
def fit_head(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    head: str = defaults.HEAD,
    num_classes: int | None = None,
    where: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    with_logits: bool = False,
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
        groups: ``[n]``: rows of one value, such as a subject's, are held out together. By default equal rows
            are, unless the inputs are traced. ``np.arange(n)`` makes all rows independent.
        with_logits: Keep each labelled row's held-out logits. It is static under ``jit``.

    >>> head = fit_head([[0.0], [0.1], [0.2], [1.0], [1.1], [1.2]], ["a", "a", "a", "b", "b", "b"])
    >>> float(head.accuracy), head.predict([[0.3], [0.9]]).tolist()
    (1.0, ['a', 'b'])
    """
    forms, data = forms_of(head), _check_inputs(features, labels, num_classes, where, groups)
    classes: Sequence[dict[str, Any]] = [{"names": tuple(range(size))} for size in data.sizes]
    if num_classes is None:
        columns, classes = zip(*map(_sort_classes, data.labels.T, data.codes.T), strict=True)
        sizes = tuple(len(named.get("names") or named["labels"]) for named in classes)
        data = data._replace(codes=namespace(columns).stack(columns, 1), sizes=sizes)
    names = tuple(getattr(features, "columns", ())) if hasattr(features, "iloc") else ()
    heads = tuple(
        Head(*best[:3], held_out, columns=names, held_out_logits=best.logits if with_logits else None, **own)
        for (best, held_out), own in zip(_fit(data, forms, with_logits), classes, strict=True)
    )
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


@checked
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
    data = _check_inputs(features, labels, num_classes, where, groups)
    check.require_size("The probabilities", data.codes.size * max(data.sizes), "Give fewer rows or tasks.")
    fits = _fit(data._replace(sizes=(max(data.sizes),) * len(data.sizes)), ("linear",), with_logits=True)
    probes = list(map(_as_probe, fits, data.labels.T, data.codes.T))
    if np.ndim(labels) == 1:
        return probes[0]
    return jax.tree.map(lambda axis, *tasks: namespace(tasks).stack(tasks, axis), _TASK_AXES, *probes)


def _as_probe(fit: tuple[Candidate, HeldOut], labels: Array, codes: Array) -> Probe:
    xp, (best, held_out) = namespace(fit), fit
    weights = best.scaling.factor[:, None] * best.rule.weights
    row_of_class = (codes[:, None] == np.arange(weights.shape[1])[None]).argmax(0)
    rows = xp.where(codes < 0, np.arange(len(codes)), xp.asarray(row_of_class)[held_out.predictions])
    return Probe(
        accuracy=with_all_rows(held_out),
        predictions=xp.asarray(labels)[rows],
        probabilities=check.masked(softmax(best.logits), codes >= 0),
        log_loss=held_out.log_loss,
        weights=weights,
        bias=best.rule.bias - (best.scaling.centre[:, None] * weights).sum(0),
        penalty=xp.asarray(PENALTIES["linear"], weights.dtype)[best.variant],
        trained_share=held_out.trained_share,
    )


class _Data(NamedTuple):
    """Checked inputs, with each task's labels, codes and groups. ``plain`` means no gaps or given groups."""

    features: Array
    labels: Array
    codes: Array
    sizes: tuple[int, ...]
    groups: list[Array]
    plain: bool


def _check_inputs(features: Any, labels: Any, num_classes: int | None, where: Any, groups: Any) -> _Data:
    check.require_aligned("index", features=features, labels=labels, where=where, groups=groups)
    check.require_aligned("columns", labels=labels, where=where)
    x = check.as_floats("features", features, copy=False, rows=None, width=None)
    require(
        min(x.shape) <= _MOST_AXES,
        f"A head takes at most {_MOST_AXES:,} rows or features, not {x.shape}. Only one of the two may "
        "be larger: reduce either.",
    )
    labels = as_labels("labels", labels, rows=len(x), tasks=None, optional="tasks").reshape(len(x), -1)
    mask = check.as_mask("where", where, rows=len(x), tasks=labels.shape[1], optional="tasks")
    codes, sizes, _ = encode("labels", labels, num_classes, mask)
    check.require_size("The scores", len(x) * max(sizes), "Give fewer rows, or num_classes under jit.")
    plain = where is None and groups is None and jnp.issubdtype(labels.dtype, jnp.integer)
    x, each = check.finite_rows("features", x, (codes >= 0).any(1)), [as_groups(groups, len(x))] * len(sizes)
    if groups is None and not traced(x, codes):
        each = list(map(partial(if_testable, equal_rows(np.asarray(x))), codes.T))
    for column, own in zip(codes.T, each, strict=True):
        _require_two(column, column, "classes. Label rows of another class")
        _require_two(column, own, "groups, since each is held out whole. Leave out the groups")
    return _Data(x, labels, codes, sizes, each, plain)


def _require_two(codes: Array, values: Array, what: str) -> None:
    used = codes >= 0
    differs = used & (values != namespace(codes, values).asarray(values)[used.argmax()])
    require(differs.any(), f"The labelled rows have one class or group, or none. A head needs two {what}.")


def _sort_classes(labels: Array, codes: Array) -> tuple[Array, dict[str, Any]]:
    """Codes in the order of the labels, and the field of a `Head` that says which label each stands for."""
    if traced(labels):
        slots = jnp.where(codes < 0, len(codes), codes)
        return codes, {"labels": jnp.zeros_like(labels).at[slots].set(labels, mode="drop")}
    if traced(codes):  # Only the mask is traced, so every label has a class.
        unmasked, named = _sort_classes(labels, encode("labels", labels).codes[:, 0])
        return check.masked(unmasked, codes >= 0, MISSING), named
    present, rows = np.unique(codes, return_index=True)
    label_of = dict(zip(present.tolist(), labels[rows].tolist(), strict=True))
    order = [code for code in label_of if code >= 0]
    with suppress(TypeError):  # Labels of mixed types have no order.
        order = sorted(order, key=label_of.__getitem__)
    places = np.full(max(label_of) + 2, MISSING)  # The last is for the code -1.
    places[order] = range(len(order))
    names = (x.item() if isinstance(x, np.generic) else x for x in map(label_of.get, order))
    return places[codes], {"names": tuple(names)}


def _fit(data: _Data, forms: tuple[str, ...], with_logits: bool) -> list[tuple[Candidate, HeldOut]]:
    data = data._replace(codes=data.codes.astype(np.int32))
    with jax.default_matmul_precision("highest"):
        if traced(data.features, data.codes, data.groups):
            return _fit_traced(data.features, data.codes, data.groups[0], data.sizes, forms, data.plain)
        return _fit_on_host(data, forms, with_logits)


def _fit_on_host(data: _Data, forms: tuple[str, ...], with_logits: bool) -> list[tuple[Candidate, HeldOut]]:
    """Each task is fitted to its own rows alone, so that its companions change nothing."""
    x, _, codes, sizes, each, _ = data
    alike: dict[tuple[bytes, bytes, int], list[int]] = {}
    for task, (column, groups) in enumerate(zip(codes.T, each, strict=True)):
        # Unless rows are few, the folds depend only on which have a label.
        pattern = sampling.folds(column, groups) if sampling.are_few(column, groups) else column >= 0
        alike.setdefault((pattern.tobytes(), groups.tobytes(), most_landmarks(sizes[task])), []).append(task)
    fits, at_once = dict[int, Any](), max(_ENTRIES_AT_ONCE // (len(x) * max(sizes)), 1)
    for tasks in alike.values():
        folds = sampling.folds(codes[:, tasks[0]], groups := each[tasks[0]])
        used = folds >= 0
        rows = x if used.all() else x[used]
        for batch in (tasks[start : start + at_once] for start in range(0, len(tasks), at_once)):
            counts = [sizes[task] for task in batch]
            found = choose(rows, codes[used][:, batch], folds[used], groups[used], counts, forms)
            fits |= {task: _expand(*fit, used, with_logits) for task, fit in zip(batch, found, strict=True)}
    return [fits[task] for task in range(len(sizes))]


def _expand(best: Candidate, held_out: HeldOut, used: Array, with_logits: bool) -> Any:
    """A fit to the ``used`` rows, with places for the others. The logits of many tasks would fill memory."""
    places = used.cumsum() - 1
    rows = [np.where(used, values[places], fill) for values, fill in zip(held_out, (-1, 0, 0), strict=False)]
    logits = best.logits[places] if with_logits else None
    return best._replace(logits=logits), HeldOut._make([*rows, *held_out[3:]])


@partial(jax.jit, static_argnames=("sizes", "forms", "plain"))
def _fit_traced(
    x: Array, codes: Array, groups: Array, sizes: tuple[int, ...], forms: tuple[str, ...], plain: bool
) -> list[tuple[Candidate, HeldOut]]:
    """Tasks share a fit where the labels are ``plain`` and so many that their folds must be the same."""
    x = jax.lax.stop_gradient(x)
    if plain and len(x) >= sampling.FEW * max(sizes) and len({*map(most_landmarks, sizes)}) == 1:
        return choose(x, codes, sampling.folds(codes[:, 0], groups), groups, sizes, forms)
    return [
        choose(x, column[:, None], sampling.folds(column, groups), groups, [size], forms)[0]
        for column, size in zip(codes.T, sizes, strict=True)
    ]
