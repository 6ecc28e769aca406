"""From what a sweep varies to the settings of each of its runs."""

import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_type_hints

from jaxtask._core.errors import InputError
from jaxtask._core.wording import suggest
from jaxtask.runs import TrainSettings
from jaxtask.runs.older import with_drawn_test
from jaxtask.runs.options import as_kind, meanings, open_options, option_names, with_options
from jaxtask.runs.parts import ROLES, name_of, unpacked
from jaxtask.runs.settings import UNIFORM
from jaxtask.studies._shared.episodes import EvaluationSettings

_MOST_SETTINGS = 200
_MOST_RUNS = 10_000
_KINDS = get_type_hints(TrainSettings) | {"precision": Literal["float32", "bfloat16"]}
del _KINDS["options"]

Varied = dict[str, Any]


@dataclass(frozen=True)
class SweepSettings:
    """What to compare.

    Attributes:
        training: What the runs share; or a function from a run's varied values to that, for presets that
            depend on them.
        vary: Values to try, by the name of a field of ``TrainSettings`` or of an option of a part. Every
            combination is trained. They may be given as text.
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


def plan_of(settings: SweepSettings) -> dict[str, tuple[Varied, TrainSettings]]:
    """Each run's varied values and seed, and its settings. Each setting gets a seed before any has two."""
    vary = sorted(settings.vary.items(), key=lambda item: item[0] != "seed")
    choices = {name: _choices(name, given) for name, given in vary}
    runs = math.prod(map(len, choices.values()))
    if runs > _MOST_RUNS or runs > _MOST_SETTINGS * len(choices.get("seed", [0])):
        raise InputError(
            f"A sweep has at most {_MOST_SETTINGS} settings and {_MOST_RUNS:,} runs, and this has "
            f"{runs:,} runs. Vary less, or divide it."
        )
    combinations = [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]
    drafts = [_draft(settings, values) for values in combinations]
    taken = {key for training in drafts for key in open_options(training)}
    for name in (name for name in choices if name not in _KINDS and not meanings(name, taken)):
        raise InputError(
            f"There is no setting {name!r} to vary. {suggest(name, [*_KINDS, *option_names(taken)])}"
        )
    plan = {}
    for values, training in zip(combinations, drafts, strict=True):
        # An option of one method says nothing to the others, which train once.
        own = open_options(training)
        options = {
            name: x
            for name, x in training.options.items()
            if meanings(name, own) or not meanings(name, taken)
        }
        training = with_options(replace(training, options=options))
        shown = {
            name: _shown(training, name, value)
            for name, value in values.items()
            if name in _KINDS or name in options
        }
        values = {name: shown[name] for name in shown if name != "seed"} | {"seed": training.seed}
        plan[describe(values)] = values, with_drawn_test(training)
        if len(training.tasks) > 1:
            raise InputError("A run of a sweep has one task. For several, give --vary task=A,B.")
    if len({training.few_shot for _, training in plan.values()}) > 1:
        raise InputError(
            "Supervised runs are tested on rows and few-shot runs on episodes. Sweep them apart."
        )
    return plan


def _choices(name: str, given: Sequence[Any]) -> list[Any]:
    if isinstance(given, str) or not len(given):
        raise InputError(f"Give a list of one or more values of {name}, not {given!r}.")
    if name not in _KINDS:
        return list(given)
    if name not in ROLES:
        return list(dict.fromkeys(as_kind(name, value, _KINDS[name]) for value in given))
    parts = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in given]
    parts = list(dict.fromkeys(parts))
    if len(names := [name_of(unpacked(each)[0]) for each in parts if callable(each)]) > len(set(names)):
        raise InputError(
            f"Two of these values of {name} have one name. Give one factory, and vary its options."
        )
    return parts


def _draft(settings: SweepSettings, values: Varied) -> TrainSettings:
    """What is varied and is no setting is an option of a part."""
    if "steps" in values and "epochs" in values:
        raise InputError("Vary steps or epochs, not both.")
    shared = settings.training(values) if callable(settings.training) else settings.training
    changed: Varied = {name: x for name, x in values.items() if name in _KINDS} | (
        {"epochs": None} if "steps" in values else {}
    )
    if "precision" in changed:
        changed["bfloat16"] = changed.pop("precision") == "bfloat16"
    options = shared.options | {name: x for name, x in values.items() if name not in _KINDS}
    return replace(shared, **changed, options=options)


def _shown(training: TrainSettings, name: str, value: Any) -> Any:
    """A varied value as the run has it: a part by its name, and an option in its own type."""
    if name in ROLES:
        return str(getattr(training, name) or UNIFORM)
    return value if name in _KINDS else training.options[meanings(name, open_options(training))[0]]
