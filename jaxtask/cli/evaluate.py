"""``jaxtask evaluate``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.cli import options
from jaxtask.cli._reading import require_table, with_reading
from jaxtask.cli.options import Format, option, switch
from jaxtask.cli.output import show


@with_reading
def evaluate(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Folders written by jaxtask train.", show_default=False),
    ],
    data: options.RunData = None,
    target: Annotated[
        str | None,
        typer.Option(
            "--test-data", "--target", metavar="DATA", help="Test few-shot runs on another data set."
        ),
    ] = None,
    split: options.TestSplit = None,
    episodes: Annotated[
        int | None, option("N", f"The number of test episodes. Default: {defaults.EPISODES}.")
    ] = None,
    way: options.Way = None,
    shot: options.Shot = None,
    query: options.Query = None,
    episodes_from: Annotated[
        Path | None, option("FILE", "Reuse the episodes in the episodes.npz that an earlier --out wrote.")
    ] = None,
    transductive: Annotated[
        bool | None,
        typer.Option(
            "--transductive/--inductive",
            help="Whether MAML and RelationNet normalise queries together. Default: the run's own.",
        ),
    ] = None,
    attributes: Annotated[
        Path | None,
        option("TABLE", "A class table of attributes for the runs' data, to measure task distance (TAD)."),
    ] = None,
    target_attributes: Annotated[
        Path | None,
        option(
            "TABLE",
            "A class table of attributes for --test-data.",
            "--test-attributes",
            "--target-attributes",
        ),
    ] = None,
    rivals: Annotated[
        bool,
        switch("--rivals", "Also measure the image-based distances FID, EMD and Task2Vec. This is slow."),
    ] = False,
    probe: Annotated[
        str | None,
        option(
            "NAME", f"The pretrained ResNet for --rivals. Default: {defaults.PROBE}.", "--model", "--probe"
        ),
    ] = None,
    probe_size: Annotated[
        int | None,
        option(
            "PX",
            f"The image size for --rivals, in pixels. Default: {defaults.PRETRAINED_SIZE}.",
            "--image-size",
            "--probe-size",
        ),
    ] = None,
    task2vec_tasks: Annotated[
        int | None,
        option("N", f"The number of episodes that Task2Vec measures. Default: {defaults.TASK2VEC_TASKS}."),
    ] = None,
    task2vec_samples: Annotated[
        int | None,
        option("N", "The number of images per episode that Task2Vec takes gradients on. Default: all."),
    ] = None,
    allow_changed_images: options.AllowChanged = False,
    per_task: Annotated[bool, switch("--per-task", "Print a row for each episode.")] = False,
    seed: options.Seed = 0,
    reading: Reading = GUESSING,
    format: options.OutputFormat = Format.TABLE,
    out: options.Out = None,
) -> None:
    """Measure a run's accuracy on data that it has not seen.

    Several few-shot runs are tested on the same episodes and compared in pairs. If the classes have
    attributes, it also shows how accuracy varies with a task's distance from the training tasks.
    """
    drawing = _given(split=split, episodes=episodes, way=way, shot=shot, query=query)
    probing = _given(
        probe=probe, image_size=probe_size, task2vec_tasks=task2vec_tasks, task2vec_samples=task2vec_samples
    )
    if episodes_from and drawing:
        raise InputError(f"--episodes-from fixes the episodes. Leave out --{', --'.join(drawing)}.")
    if target_attributes and not target:
        raise InputError("--test-attributes describes the classes of --test-data. Give that too.")
    require_table(reading, target or attributes, "--test-data or --attributes")

    from jaxtask.data import load, load_class_table, load_episodes
    from jaxtask.runs import open_run
    from jaxtask.studies import evaluation
    from jaxtask.studies.difficulty import DifficultySettings, measure_difficulty
    from jaxtask.studies.rivals import RivalSettings

    probed = RivalSettings(**probing) if rivals or probing else None
    settings = DifficultySettings(**drawing, seed=seed, transductive=transductive, rivals=probed)
    opened = [
        open_run(run, data, attributes=attributes, allow_changed_images=allow_changed_images) for run in runs
    ]
    first, about_episodes = opened[0], episodes_from or probed or per_task
    other = None if target is None else load(target, attributes=target_attributes, reading=reading)
    if len(opened) == 1 and not first.settings.few_shot and not about_episodes:
        show(evaluation.evaluate(first, settings, target=other), format, out)
        return
    shared = reading.of_cells() if target else reading
    table = None if attributes is None else load_class_table(attributes, reading=shared)
    given = None if episodes_from is None else load_episodes(episodes_from, other or first.dataset)
    result = measure_difficulty(opened, settings, target=other, attributes=table, episodes=given)
    show(result, format, out, per_task=per_task)


def _given(**values: object) -> dict:
    return {name: value for name, value in values.items() if value is not None}
