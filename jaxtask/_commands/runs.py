"""The commands that train runs, and those that test them."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Literal

from jaxtask._commands.pilots import ENCODING, as_list
from jaxtask._core.errors import InputError, OptionError
from jaxtask._core.reading import GUESSING, Reading
from jaxtask._keywords import (
    CALIBRATION,
    DETECTED,
    File,
    Loading,
    command,
    keywords_of,
    names,
    only,
)
from jaxtask.settings import Precision, few_shot
from jaxtask.settings.training import TrainSettings
from jaxtask.settings.transfer import TransferSettings

if TYPE_CHECKING:
    from jaxtask.data.loading import Data
    from jaxtask.runs import Run
    from jaxtask.studies import difficulty, evaluation
    from jaxtask.studies.forecast import Forecast
    from jaxtask.studies.sweep import Sweep
    from jaxtask.studies.transfer import Transfer


def _training(
    *, paper: str | None = None, precision: Precision = "float32", option: Sequence[str] = (), **given: Any
) -> TrainSettings:
    """The defaults or a paper's settings, but for the fields that are ``given``.

    Args:
        paper: Start from a paper's settings: tran (Tran et al.), cub, sun or miniimagenet (Hu et al.), or
            snell (Snell et al.'s ProtoNet).
        precision: The network's precision. bfloat16 is faster on GPUs, TPUs and new CPUs.
        option: An argument for the function that builds a method, backbone, sampler or optimiser, such as
            width=16. In Python, also a dict.
    """
    from jaxtask.runs.presets import preset

    settings = preset(paper, given)
    if "steps" in given and "epochs" in given:
        raise InputError("Give --steps or --epochs, not both.")
    if "steps" in given:
        given["epochs"] = None
    options = dict(_assignments(option, "--option takes a name and its value, as in width=16"))
    return replace(settings, **{"bfloat16": precision == "bfloat16", **given}, options=options)


def _assignments(given: Sequence[str] | Mapping[str, Any], usage: str) -> list[tuple[str, Any]]:
    """The names and values of a dict, or of texts of the form NAME=VALUE."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif wrong := [text for text in given if "=" not in text]:
        raise InputError(f"{usage}, not {wrong[0]!r}.")
    else:
        pairs = [(name, value.strip()) for name, _, value in (text.partition("=") for text in given)]
    return [(name.strip(" -").replace("-", "_"), value) for name, value in pairs]


_FOR_PRESETS = "own_framing mxnet_stem grid two_logits wide_scale test_inner_rate"
_TRAINING = keywords_of(TrainSettings, f"bfloat16 options {_FOR_PRESETS}", model="backbone")
_TRAINING |= keywords_of(_training)


@command(_TRAINING | CALIBRATION)
def train(
    data: Any,
    labels: Any = None,
    *,
    out: File,
    distributed: bool = False,
    coordinator: str | None = None,
    hosts: int | None = None,
    host: int | None = None,
    tensorboard: bool = False,
    callback: Callable[..., Any] | None = None,
    loading: Loading = DETECTED,
    **options: Any,
) -> "Run":
    """Train a classifier or a few-shot method.

    Run the same command again to resume, or with more --steps to train for longer.

    Args:
        out: The folder to save the run in.
        distributed: Train across the hosts of a TPU pod, or of a Slurm or MPI job.
        coordinator: The address of host 0, to connect several hosts by hand.
        hosts: With ``coordinator``, the number of hosts.
        host: With ``coordinator``, this host's number, from 0.
        callback: Called with the step and the weights at each line of the log; its result joins the line.
    """
    from jaxtask import runs
    from jaxtask.training import join_hosts

    source, features = loading.examples(data, labels, options.get("backbone"), options.get("task"))
    if features is not None:
        options = {"freeze": True, **options, "backbone": features}
    calibration = {name: options.pop(name) for name in CALIBRATION if name in options}
    settings = _training(**options)
    if calibration and not settings.fits_head:
        raise InputError(
            "--calibration is for a head on a frozen model. Add --freeze, and leave out --method."
        )
    source, model = loading.calibrated(data, source, settings.backbone, **calibration)
    settings = settings if model is settings.backbone else replace(settings, backbone=model)
    if not settings.few_shot and options.keys() & {"way", "shot", "query"}:
        logging.getLogger(__name__).warning(
            "--way, --shot and --query do nothing without a few-shot --method."
        )
    if distributed or (coordinator, hosts, host) != (None, None, None):
        join_hosts(coordinator, hosts=hosts, host=host)
    return runs.train(source, settings, out, callback=callback, tensorboard=tensorboard)


_RIVALS = keywords_of(few_shot.RivalSettings, "task2vec_references", model="probe")


@command(keywords_of(few_shot.EvaluationSettings) | _RIVALS)
def evaluate(
    runs: Any,
    *,
    data: "Data | None" = None,
    test_data: "Data | None" = None,
    attributes: File | None = None,
    test_attributes: File | None = None,
    episodes_from: File | None = None,
    rivals: bool = False,
    per_task: bool = False,
    allow_changed_images: bool = False,
    reading: Reading = GUESSING,
    **options: Any,
) -> "evaluation.Evaluation | difficulty.Difficulty":
    """Measure a run's accuracy on data that it has not seen.

    Several few-shot runs are tested on the same episodes and compared in pairs. If the classes have
    attributes, it also shows how accuracy varies with a task's distance from the training tasks.

    Args:
        runs: Folders written by jaxtask train. In Python, one or a list, and each may be a ``Run``.
        data: Where the training data is now, if it has moved since training.
        test_data: Test few-shot runs on another data set.
        attributes: A class table of attributes for the runs' data, to measure task distance (TAD).
        test_attributes: A class table of attributes for ``test_data``.
        episodes_from: Reuse the episodes in the episodes.npz that an earlier ``out`` wrote.
        rivals: Also measure the image-based distances FID, EMD and Task2Vec. This is slow.
        per_task: Print a row for each episode. In Python, these are always the result's ``tasks``.
    """
    drawing = [
        name for name in ("split", "episodes", "way", "shot", "query", "unbalanced") if name in options
    ]
    if episodes_from and drawing:
        raise InputError(f"--episodes-from fixes the episodes. Leave out --{', --'.join(drawing)}.")
    if test_attributes is not None and test_data is None:
        raise InputError("--test-attributes describes the classes of --test-data. Give that too.")
    if test_data is None and attributes is None:
        reading.refuse("--test-data or --attributes")
    probing = {each.field: options.pop(each.field) for each in _RIVALS.values() if each.field in options}
    probe = few_shot.RivalSettings(**probing) if rivals or probing else None
    settings = few_shot.DifficultySettings(**options, rivals=probe)

    from jaxtask.data import load, load_class_table, load_episodes
    from jaxtask.runs import Run, open_run
    from jaxtask.studies import difficulty, evaluation

    moved = attributes if isinstance(attributes, str | os.PathLike) else None
    opened = [
        run
        if isinstance(run, Run)
        else open_run(run, data, attributes=moved, allow_changed_images=allow_changed_images)
        for run in as_list(runs)
    ]
    target = None if test_data is None else load(test_data, attributes=test_attributes, reading=reading)
    on_episodes = settings.method or episodes_from or probe or per_task
    if len(opened) == 1 and not (opened[0].settings.few_shot or on_episodes):
        return evaluation.evaluate(opened[0], settings, target=target)
    shared = reading if target is None else reading.of_cells()
    table = None if attributes is None else load_class_table(attributes, reading=shared)
    episodes = None if episodes_from is None else load_episodes(episodes_from, target or opened[0].dataset)
    return difficulty.measure_difficulty(opened, settings, target=target, attributes=table, episodes=episodes)


_TESTING = keywords_of(few_shot.EvaluationSettings, test_way="way", test_shot="shot")
_TESTING = {
    name: each._replace(field=name)
    for name, each in only(_TESTING, "split episodes test_way test_shot unbalanced").items()
}


@command(_TRAINING | _TESTING)
def sweep(
    data: "Data",
    *,
    vary: Sequence[str] | Mapping[str, Any] = (),
    out: File | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    tensorboard: bool = False,
    callback: Callable[..., Any] | None = None,
    loading: Loading = DETECTED,
    **options: Any,
) -> "Sweep":
    """Compare training settings, over several seeds.

    It trains and tests a run for every combination of the values in --vary. Run the same command again to
    resume, or to add values. Without --vary, DATA is the folder of a finished sweep, which is shown again.

    Args:
        vary: A training option (or a name that ``option`` takes) and the values to try, as in seed=0,1,2.
            Varying test-way, test-shot or unbalanced needs no more training. In Python, also a dict of lists.
        out: The folder for the runs and the report.
        callback: As for ``train``. If it has an argument ``run``, that is given the run's varied values.
    """
    from jaxtask.studies import sweep as study

    if isinstance(data, str | os.PathLike) and not (vary or options):
        return study.open_sweep(data)
    if not vary or out is None:
        raise OptionError("A sweep needs --vary and --out. To show a finished one, give only its folder.")
    usage = "--vary takes a name and its values, as in seed=0,1,2"
    values: dict[str, list[Any]] = {}
    for name, given in _assignments(vary, usage):
        several = given if isinstance(given, Iterable) else [given]
        if not (listed := names(given) if isinstance(given, str) else list(several)):
            raise InputError(f"{usage}, but {name} has none.")
        values.setdefault(_TRAINING[name].field if name in _TRAINING else name, []).extend(listed)
    testing = {name.removeprefix("test_"): options.pop(name) for name in _TESTING if name in options}

    def shared(varied: Mapping[str, Any]) -> TrainSettings:
        """A paper's settings depend on the method, the shot and the backbone."""
        known = {each.name for each in fields(TrainSettings)}
        return _training(
            **options | {name: x for name, x in varied.items() if name in known and x is not None}
        )

    settings = study.SweepSettings(shared, values, few_shot.EvaluationSettings(**testing))
    source = loading.source(data, options.get("task"))
    return study.sweep(
        source,
        settings,
        out,
        workers=workers,
        scheduler=scheduler,
        callback=callback,
        tensorboard=tensorboard,
    )


_NETWORK = f"{ENCODING} freeze steps epochs batch_size augmentation optimiser learning_rate decay_epochs"
_TRANSFER = keywords_of(TransferSettings, "training svm", source="sources", target="targets")


@command(_TRANSFER | only(_TRAINING, f"{_NETWORK} schedule keep_copies recompute_statistics"))
def transfer(
    data: "Data",
    *,
    out: File,
    paper: Literal["tran"] | None = None,
    svm: Literal["jax", "sklearn"] | None = None,
    job: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    tensorboard: bool = False,
    loading: Loading = DETECTED,
    **options: Any,
) -> "Transfer":
    """Find the best source for each target, by training.

    It trains a network on each source task, and fits an SVM on its embeddings for each target task. An
    untrained network is the baseline. Run the same command again to resume, or to add sources, targets and
    seeds.

    Args:
        out: The folder for the networks, the results and the report.
        paper: Start from Tran et al.'s network, schedule and SVM.
        svm: The SVM solver: jax fits all targets at once, and sklearn uses LinearSVC. Default: jax, or
            sklearn with ``paper``.
        job: Divide the sources among N jobs, and run only job I, as in 2/8. Default: 1/1.
    """
    if not (share := re.fullmatch(r"(\d+)/(\d+)", "1/1" if job is None else str(job))):
        raise InputError(f"--job takes the form I/N, as in 2/8, not {job!r}.")
    from jaxtask.studies.transfer import measure_transfer

    own = {each.field: options.pop(each.field) for each in _TRANSFER.values() if each.field in options}
    solver = svm or ("sklearn" if paper else "jax")
    settings = TransferSettings(_training(paper=paper, **options), svm=solver, **own)
    source, part = loading.source(data), (int(share[1]), int(share[2]))
    return measure_transfer(
        source, settings, out, job=part, workers=workers, scheduler=scheduler, tensorboard=tensorboard
    )


@command(keywords_of(few_shot.ForecastSettings, "terms", classes="named_tasks", count="tasks"))
def forecast(
    run: "Run | File",
    *,
    table: File | None = None,
    data: "Data | None" = None,
    attributes: File | None = None,
    allow_changed_images: bool = False,
    reading: Reading = GUESSING,
    **options: Any,
) -> "Forecast":
    """Forecast a few-shot run's accuracy on unseen classes.

    It needs only the new classes' attributes, and none of their images.

    Args:
        run: A folder written by jaxtask train. In Python, also a ``Run``.
        table: A class table of the new classes. Default: the data's novel classes.
        data: Where the training data is now, if it has moved since training.
        attributes: A class table of attributes for the run's own classes.
    """
    from jaxtask.studies import forecast as study

    return study.forecast(
        run,
        few_shot.ForecastSettings(**options),
        table=table,
        attributes=attributes,
        data=data,
        allow_changed_images=allow_changed_images,
        reading=reading,
    )
