"""The commands that are not in the front door, where their names mean measures, or that only print."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from jaxtask._core import cache as store
from jaxtask._keywords import DETECTED, File, Loading, command, keywords_of
from jaxtask.cli.process import answer, say
from jaxtask.settings.few_shot import AnnotationSettings, DistanceSettings

Format = Literal["table", "csv", "json"]


@command(without="code")
def demo(*, out: File = "jaxtask-demo", steps: int = 100, seed: int = 0, format: Format = "table") -> Any:
    """See jaxtask at work on handwritten digits, offline.

    It predicts the accuracy of several tasks and which of them transfer to which, then checks both
    predictions.

    Args:
        out: The folder for the report.
        steps: The number of training steps per network.
    """
    from jaxtask.data import digits
    from jaxtask.report.demo import outcome, predictions
    from jaxtask.studies import demo as study
    from jaxtask.studies.labels import measure_transferability

    Path(out).mkdir(parents=True, exist_ok=True)
    dataset = digits()
    estimated = study.check_estimates(dataset, seed)
    expected = measure_transferability(dataset, sources=study.SOURCES, split="train", rank_by="entropy")
    predicted = predictions(estimated, len(dataset.labels), expected)
    if format == "table":
        answer(predicted.formatted() + "\n")
    say(f"Now the test: training networks on each of {len(study.SOURCES)} tasks, to transfer to the others.")
    return outcome(predicted, study.check_sources(dataset, steps, seed))


@command(without="code")
def hardness(data: str, *, split: str | None = None, loading: Loading = DETECTED) -> Any:
    """Measure how hard each task is, from its labels alone.

    Hardness is the entropy of a task's labels. It needs no images and no training.
    """
    from jaxtask.studies.labels import measure_hardness

    return measure_hardness(loading.source(data), split=split)


@command(without="code")
def transferability(
    data: str,
    *,
    source: Sequence[str] | None = None,
    target: Sequence[str] | None = None,
    rank_by: Literal["explained", "entropy"] = "explained",
    split: str | None = None,
    seed: int = 0,
    loading: Loading = DETECTED,
) -> Any:
    """Predict which tasks transfer to which, from labels alone.

    Args:
        source: A task to transfer from. Default: all.
        target: A task to transfer to. Default: all.
        rank_by: How to rank pairs: explained is the share of the target's entropy that the source removes on
            held-out rows, and entropy is Tran et al.'s conditional entropy H(Y|Z).
    """
    from jaxtask.studies.labels import measure_transferability

    return measure_transferability(
        loading.source(data), sources=source, targets=target, split=split, rank_by=rank_by, seed=seed
    )


@command(keywords_of(DistanceSettings, "explain", classes="named_tasks", count="tasks", tad="method"), "code")
def distance(data: str, *, loading: Loading = DETECTED, **options: Any) -> Any:
    """Find the few-shot tasks least like the training tasks.

    It measures the Task Attribute Distance (TAD), and shows which classes and attributes contribute most.
    DATA may also be a class table, or a table of examples with a class column.
    """
    from jaxtask.studies.distance import measure_distance

    return measure_distance(loading.source(data), DistanceSettings(**options))


@command(keywords_of(AnnotationSettings, without="attributes"), without="code attributes")
def annotate(
    data: str,
    *,
    attribute: Sequence[str] = (),
    prompts: File | None = None,
    colours: bool = False,
    truth: File | None = None,
    loading: Loading = DETECTED,
    **options: Any,
) -> Any:
    """Label each class with attributes, using CLIP.

    The result is a class table, which jaxtask distance can read.

    Args:
        attribute: An attribute to ask about. Default: Hu et al.'s 14 attributes.
        prompts: A table of your own prompts, with the columns attribute, present and absent.
        colours: Also ask about Hu et al.'s 11 colours.
        truth: A class table of the true attributes, to score CLIP's answers against.
    """
    from jaxtask.studies.annotation import annotate

    source = loading.source(data)
    return annotate(source, attribute=attribute, prompts=prompts, colours=colours, truth=truth, **options)


@command(without="code out")
def cache(*, clear: bool = False) -> Any:
    """Show the size of the cache, or empty it.

    Everything in the cache is computed again when it is needed.

    Args:
        clear: Empty the cache. Do this only while no other command is running.
    """
    from jaxtask.report.cache import cache_report

    if clear:
        held = sum(store.sizes().values())
        store.clear()
        say(f"Freed {held / 1e6:,.1f} MB.")
    return cache_report()
