"""From the values to vary to the runs that a sweep trains, and the tests that each is given."""

import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_type_hints

from jaxtask._core.digests import digest_bytes
from jaxtask._core.errors import InputError, suggest
from jaxtask.features import StoredEncoder, opening
from jaxtask.runs.options import as_kind, meanings, open_options, option_names, with_options
from jaxtask.settings import Precision
from jaxtask.settings.few_shot import EvaluationSettings
from jaxtask.settings.parts import ROLES, name_of, unpacked
from jaxtask.settings.training import UNIFORM, TrainSettings, with_test_split
from jaxtask.training.together import shares_devices

TESTS = {"test_way": int, "test_shot": int, "unbalanced": bool}
"""What can be varied without training again."""
_MOST_SETTINGS = 200
_MOST_RUNS = 10_000
_DATA = ("seed", "learning_rate", "weight_decay", "schedule", "decay_epochs")  # They change no program.
_KINDS = get_type_hints(TrainSettings) | {"precision": Precision}
del _KINDS["options"]

Varied = dict[str, Any]
Plan = dict[str, tuple[Varied, TrainSettings]]


@dataclass(frozen=True)
class SweepSettings:
    """What to compare.

    Attributes:
        training: What the runs share; or a function from a run's varied values to that, for presets that
            depend on them.
        vary: Values to try, by the name of a field of ``TrainSettings`` or of an option of a part. Every
            combination is trained. They may be given as text. Every run is tested with every combination
            of ``test_way``, ``test_shot`` and ``unbalanced``.
        evaluation: What every run is tested on.
    """

    training: TrainSettings | Callable[[Varied], TrainSettings] = field(default_factory=TrainSettings)
    vary: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)


def describe(values: Varied) -> str:
    """What a setting or a run is called.

    >>> describe({"method": "maml", "inner_rate": 0.1})
    'method=maml, inner_rate=0.1'
    """
    return ", ".join(f"{name}={value}" for name, value in values.items())


def tests_of(settings: SweepSettings) -> dict[EvaluationSettings, Varied]:
    """How every run is tested, with each test's varied values."""
    usual = replace(settings.evaluation, unbalanced=bool(settings.evaluation.unbalanced))
    grid = _grid({name: given for name, given in settings.vary.items() if name in TESTS})
    return {replace(usual, **{name.removeprefix("test_"): x for name, x in own.items()}): own for own in grid}


def plan_of(settings: SweepSettings) -> Plan:
    """Each run's varied values and seed, and its settings. Each setting gets a seed before any has two."""
    vary = {name: given for name, given in settings.vary.items() if name not in TESTS}
    grid = _grid(vary)
    drafts = [_with_values(settings, values) for values in grid]
    taken = {key for training in drafts for key in open_options(training)}
    for name in (name for name in vary if name not in _KINDS and not meanings(name, taken)):
        raise InputError(
            f"There is no setting {name!r} to vary. {suggest(name, [*_KINDS, *TESTS, *option_names(taken)])}"
        )
    if any(len(training.tasks) > 1 for training in drafts):
        raise InputError("A run of a sweep has one task. For several, give --vary task=A,B.")
    if len({training.few_shot for training in drafts}) > 1:
        raise InputError(
            "Supervised runs are tested on rows and few-shot runs on episodes. Sweep them apart."
        )
    if not drafts[0].few_shot and (settings.vary.keys() & TESTS or settings.evaluation.unbalanced):
        raise InputError("test-way, test-shot and unbalanced are for episodes. Give a few-shot --method.")
    plan = {}
    for values, training in zip(grid, drafts, strict=True):
        # An option of one method says nothing to the others, which train once.
        own = open_options(training)
        idle = {name for name in training.options if meanings(name, taken) and not meanings(name, own)}
        options = {name: x for name, x in training.options.items() if name not in idle}
        training = with_options(replace(training, options=options))
        # A part is shown by its name, and an option in its own type.
        shown = {name: training.options[key] for name in options for key in meanings(name, own)}
        shown |= {role: _part_name(getattr(training, role)) for role in ROLES if role in values}
        shown["sampler"] = str(training.sampler or UNIFORM)
        values = {name: shown.get(name, x) for name, x in values.items() if name not in ("seed", *idle)}
        values["seed"] = training.seed
        plan[describe(values)] = values, with_test_split(training)
    return plan


def _part_name(part: Any) -> str:
    """A name that is the same in every process. A model in memory is known by its content, if it has any."""
    if isinstance(part, str | None):
        return str(part)
    encoder = opening.open_encoder(part)
    content = encoder.digest if isinstance(encoder, StoredEncoder) else encoder.identity or encoder.origin
    return opening.name_of(part) + (f" {digest_bytes(content.encode())[:8]}" if content else "")


def in_order(plan: Plan) -> Plan:
    """Where runs can train together, those of one shape are neighbours."""
    shapes: dict[str, list[str]] = {}
    for name, (values, _) in plan.items():
        shapes.setdefault(describe({key: x for key, x in values.items() if key not in _DATA}), []).append(
            name
        )
    return {name: plan[name] for names in shapes.values() for name in names} if shares_devices() else plan


def _grid(vary: Mapping[str, Sequence[Any]]) -> list[Varied]:
    """Every combination of the values, with those of settings in their own types."""
    if "steps" in vary and "epochs" in vary:
        raise InputError("Vary steps or epochs, not both.")
    choices = {}
    for name, given in sorted(vary.items(), key=lambda item: item[0] != "seed"):
        if isinstance(given, str) or not len(given):
            raise InputError(f"Give a list of one or more values of {name}, not {given!r}.")
        in_memory = [each for each in given if not isinstance(each, str | os.PathLike)]
        objects = {id(each): each for each in in_memory if callable(each) or name == "backbone"}
        names = {name_of(unpacked(x)[0]) if callable(x) else _part_name(x) for x in objects.values()}
        if len(names) < len(objects):
            raise InputError(
                f"Two of these values of {name} have one name. Give one factory, and vary its options."
            )
        kind = None if name in ROLES else (_KINDS | TESTS).get(name)
        choices[name] = [as_kind(name, value, kind) for value in given] if kind else given
    runs = math.prod(map(len, choices.values()))
    if runs > _MOST_RUNS or runs > _MOST_SETTINGS * len(choices.get("seed", [0])):
        raise InputError(
            f"A sweep has at most {_MOST_SETTINGS} settings and {_MOST_RUNS:,} runs, and this has "
            f"{runs:,} runs. Vary less, or divide it."
        )
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


def _with_values(settings: SweepSettings, values: Varied) -> TrainSettings:
    """The shared settings with one combination. What is varied and is no setting is an option of a part."""
    shared = settings.training(values) if callable(settings.training) else settings.training
    changed = {name: x for name, x in values.items() if name in _KINDS}
    if "steps" in changed:
        changed["epochs"] = None
    if "precision" in changed:
        changed["bfloat16"] = changed.pop("precision") == "bfloat16"
    options = shared.options | {name: x for name, x in values.items() if name not in _KINDS}
    return replace(shared, **changed, options=options)
