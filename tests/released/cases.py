"""The work that each release stored, and the questions that it answered about it.

Each release imports this file to write its fixtures, and the tests import it to ask again. Paths are relative
to the release's inputs. A case whose fixture exists must not change.
"""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from jaxtask.data import EpisodeSampler, load
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from jaxtask.studies.transfer import TransferSettings, measure_transfer

if find_spec("jaxtask.runs"):
    from jaxtask import runs
else:
    from jaxtask.studies import train as runs  # The first release's name for it.

FIXTURES = Path(__file__).parents[1] / "fixtures"
PLACE = Path("/tmp/jaxtask-fixtures")  # Where the releases ran. Runs record their paths.
FIRST, SECOND, THIRD, FOURTH = "57d67fe", "b227196", "fdf328f", "cb39c29"


class Case(NamedTuple):
    """A command.

    Attributes:
        data: What it trains on.
        options: Its settings, on top of any preset.
        new: What its run labels. A run that needs the locations of parts labels nothing.
        paper: The preset: "tran", or a method and a data set of Hu et al.
        differs: If its release misread the data, a pattern for the difference that a refusal must name.
        interrupted: Whether it was stopped at its 100th step.
    """

    data: str
    options: dict
    new: str | None = "new"
    paper: str | tuple[str, str] | None = None
    differs: str | None = None
    interrupted: bool = False

    @property
    def next_steps(self):
        """The steps to resume it with. An interrupted command is repeated as it was."""
        return self.options["steps"] + (0 if self.interrupted else 2)

    def settings(self, **changes):
        if self.paper is None:
            return runs.TrainSettings(**self.options | changes)
        if self.paper == "tran":
            return replace(runs.TRAN_2019, epochs=None, **self.options | changes)
        method, data = self.paper
        return replace(runs.hu_2023(method, data=data), epochs=None, **self.options | changes)


BIRDS = "birds/CUB_200_2011"
OWN_PARTS = {
    "method": "tests.released.own:nearest",
    "backbone": "tests.released.own:Small",
    "sampler": "tests.released.own:backwards",
    "optimiser": "tests.released.own:plain",
}
SHORT = {"image_size": 16, "steps": 4}
BATCHES = SHORT | {"batch_size": 8, "augmentation": "none"}
TASKS = SHORT | {"way": 2, "query": 2, "batch_size": 1, "validation_episodes": 2, "inner_steps": 1}
EPISODES = TASKS | {"augmentation": "none"}
RESNET, TRANSFORMER = {"backbone": "models/resnet", "image_size": 16}, {"backbone": "models/transformer"}
FROZEN = RESNET | {"freeze": True}
FEATURES = {"backbone": "models/features.npy", "freeze": True}
SIGNS = "labels|splits|classes"

_EVERY_RELEASE = {
    "supervised": Case("photos", BATCHES),
    "unfinished": Case(
        BIRDS, EPISODES | {"method": "protonet", "steps": 101, "validate_every": 50}, interrupted=True
    ),
    "duplicates": Case("copied", BATCHES),
    "twelve-bit": Case("twelve-bit", BATCHES, "twelve-bit/dark"),
}
_PRETRAINED = {
    "tuned-resnet": Case("photos", BATCHES | RESNET),
    "tuned-transformer": Case("photos", {"steps": 4, "batch_size": 8, "augmentation": "none"} | TRANSFORMER),
    "frozen": Case("photos", FROZEN),
    "frozen-duplicates": Case("copied", FROZEN),
    "frozen-twelve-bit": Case("twelve-bit", FROZEN, "twelve-bit/dark"),
    "frozen-bfloat16": Case("photos", FROZEN | {"bfloat16": True}),
    "frozen-protonet": Case("photos", FROZEN | {"method": "protonet"}),
    "frozen-apnet": Case(BIRDS, FROZEN | EPISODES | {"method": "apnet"}),
    "features": Case("labels.csv", FEATURES, "new.npy"),
    "features-protonet": Case("labels.csv", FEATURES | {"method": "protonet"}, "new.npy"),
}
_SINCE_THIRD = {
    "own-parts": Case(BIRDS, EPISODES | OWN_PARTS | {"options": {"scale": 0.5}}),
    "unfinished-supervised": Case("photos", BATCHES | {"steps": 101}, interrupted=True),
    "frozen-tasks": Case("tasks.csv", FROZEN | {"task": ("class", "warm")}),
    "tfidf": Case("messages.csv", {"backbone": "tfidf", "freeze": True}, "new.csv"),
    "text-encoder": Case("messages.csv", {"backbone": "models/bert", "freeze": True}, "new.csv"),
}
_UNTIDY = Case("untidy", BATCHES, differs="labels|splits|rows|classes")

RUNS = {
    FIRST: {
        **_EVERY_RELEASE,
        "relationnet": Case(BIRDS, EPISODES | {"method": "relationnet"}),
        "baseline++": Case(BIRDS, EPISODES | {"method": "baseline++", "batch_size": 8}),
        "paper-maml": Case(BIRDS, TASKS, paper=("maml", "cub")),
        "paper-tran": Case("photos", SHORT | {"batch_size": 8}, paper="tran"),
        "untidy": _UNTIDY,
        "signs": Case("signs.csv", BATCHES | {"task": "class"}, differs=SIGNS),
    },
    SECOND: {
        **_EVERY_RELEASE,
        **_PRETRAINED,
        "paper-apnet": Case(BIRDS, TASKS, None, paper=("apnet", "sun")),
        "paper-protonet": Case(BIRDS, TASKS, paper=("protonet", "miniimagenet")),
        "untidy": _UNTIDY,
        "is-valid": Case("valid.csv", FEATURES, "new.npy", differs="labels|splits|is_valid"),
    },
    THIRD: {
        **_EVERY_RELEASE,
        **_PRETRAINED,
        **_SINCE_THIRD,
        "matchingnet": Case(BIRDS, EPISODES | {"method": "matchingnet", "options": {"width": 4}}),
        "frozen-no-model": Case("photos", {"freeze": True}),
    },
    FOURTH: {
        **_EVERY_RELEASE,
        **_PRETRAINED,
        **_SINCE_THIRD,
        # New images: the novelty of a labelled one holds the square root of a rounding error.
        "twelve-bit": Case("twelve-bit", BATCHES, "darker/dark"),
        "frozen-twelve-bit": Case("twelve-bit", FROZEN, "darker/dark"),
        "tuned-text": Case(
            "messages.csv", {"backbone": "models/bert", "steps": 4, "batch_size": 8}, "new.csv"
        ),
        "frozen-tim": Case(BIRDS, FROZEN | {"method": "tim", "way": 2, "query": 2}),
        "ridge": Case(BIRDS, EPISODES | {"method": "ridge"}),
    },
}
TRANSFERS = {
    FIRST: {
        "transfer": Case("tasks.csv", BATCHES),
        "transfer-signs": Case("signs.csv", BATCHES, differs=SIGNS),
    },
    SECOND: {"transfer": Case("tasks.csv", BATCHES)},
    THIRD: {"transfer": Case("tasks.csv", BATCHES)},
    FOURTH: {"transfer": Case("tasks.csv", BATCHES)},
}
SWEEPS = {FOURTH: {"sweep": Case(BIRDS, FROZEN | {"method": "protonet", "way": 2, "query": 2})}}


def transfer(case, folder, sources=("odd",)):
    return measure_transfer(case.data, TransferSettings(case.settings(), list(sources)), folder)


def swept(case, folder):
    from jaxtask.studies.sweep import SweepSettings, sweep  # The first release has none.

    vary = {"method": ["protonet", "tim"], "seed": [0, 1]}
    return sweep(case.data, SweepSettings(case.settings(), vary, EvaluationSettings(episodes=4)), folder)


def sweep_tables(sweep):
    return {name: columns(getattr(sweep, name)) for name in ("summary", "differences", "episodes")}


def episodes_of(dataset):
    return EpisodeSampler(dataset, split="novel", way=2, shot=1, query=2).sample(0, 3)


def columns(table):
    """As JSON keeps it, without the columns that are empty."""
    return {name: values.tolist() for name, values in table.dropna(axis=1, how="all").items()}


def history(run):
    """What a run says of itself."""
    about = {"step": run.step, "best_step": run.best_step, "class_names": list(run.class_names)}
    return about | {"log": columns(run.log), "notes": [str(note) for note in run.notes]}


def measurements(run, case):
    """What a run gives on its own data."""
    rows = np.arange(4)
    found = {"accuracy": evaluate(run, EvaluationSettings(episodes=2)).summary.accuracy.tolist()}
    found["features"] = run.features(rows).tolist()
    if case.data == BIRDS:
        found["episode_logits"] = run.episode_logits(episodes_of(run.dataset)).tolist()
    elif not run.settings.few_shot:
        found["logits"] = run.logits(rows).tolist()
        found["splits"] = {name: own.tolist() for name, own in run.dataset.splits.items()}
    return found


def predictions(run, case):
    """What a run gives for new inputs. One that learned from episodes is given a support set."""
    if case.new is None:
        return {}
    if hasattr(run, "predict"):
        return columns(run.predict(case.new, support="photos" if case.data == BIRDS else None))
    if run.settings.few_shot:
        return {}
    new = load(Path(case.new).parts[0])  # The first release has no predict, but its head tells the same.
    rows = [row for row in new.rows() if case.new == "new" or new.class_names[new.classes[row]] in case.new]
    chances = softmax(run.logits(np.array(rows), new), axis=1)
    return {"label": [run.class_names[i] for i in chances.argmax(1)], "confidence": chances.max(1).tolist()}
