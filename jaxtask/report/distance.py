"""The reports of task distances, and of the studies that use them."""

from typing import TYPE_CHECKING

import numpy as np

from jaxtask._core import defaults
from jaxtask.report.document import Canvas, Figure, Report, Section, Table
from jaxtask.report.text import points

if TYPE_CHECKING:
    from jaxtask.studies.calibration import Calibration
    from jaxtask.studies.distance import Distance
    from jaxtask.studies.intervention import Intervention
    from jaxtask.studies.rivals import Rivals

__all__ = ["distance_report"]

_ATTRIBUTES_SHOWN = 5
_MOST_POINTS = 5000


def distance_report(result: "Distance", *, top: int = defaults.TOP_TASKS) -> Report:
    """The farthest tasks, what makes them far, and the tasks whose own classes are most alike."""
    tasks, named = result.tasks, result.named
    low, median, high = result.sampled.distance.quantile([0, 0.5, 1])
    summary = f"{result.description} Their distances run from {low:.3f} to {high:.3f}, median {median:.3f}."
    columns = {"task": "task", "classes": "classes", "distance": "distance"}
    columns |= {"{distance_percentile:.0f}": "percentile"} if named else {}
    caption = "Distance runs from 0 to 1. Far tasks are harder on average, but any one of them may be easy."
    far = Table(tasks, None, columns, top, bar="distance", caption=caption)
    sections = [Section("Which tasks are far from training?", [summary, far, _spread(result)])]
    sections += [_explanation(result, number) for number in result.classes.task.unique()]
    if tasks.closeness.notna().all():
        alike = Table(
            tasks.sort_values("closeness", ascending=False, kind="stable"),
            columns={"task": "task", "closest_pair": "closest pair", "closeness": "closeness"}
            | ({"{closeness_percentile:.0f}": "percentile"} if named else {"classes": "classes"}),
            head=top if named else min(top, 3),
            bar="closeness",
            caption="Closeness runs from 0 to 1. Similar classes get confused, even in a task near to "
            "training.",
        )
        sections.append(Section("Which tasks have classes that are alike?", [alike]))
    saved = {"distance": tasks, "distance-classes": result.classes, "distance-attributes": result.attributes}
    sections.append(
        Section("All results", [Table(rows, name) for name, rows in saved.items()], terminal=False)
    )
    return Report("distance", f"Task distance in {result.name}", tasks, sections, result.notes)


def _explanation(result: "Distance", task: int) -> Section:
    classes, attributes = (
        rows[rows.task == task].drop(columns="task") for rows in (result.classes, result.attributes)
    )
    tables = [
        Table(classes, head=None, bar="share", caption="Each class's share of the task's distance."),
        Table(
            attributes.head(_ATTRIBUTES_SHOWN),
            bar="share",
            caption="The attributes with the largest shares of the distance, and the probability of each "
            "value in the task's classes and in the training classes.",
        ),
    ]
    return Section(f"What makes task {task} far?", tables, terminal=task == 1)


def _spread(result: "Distance") -> Figure:
    sampled, marked = result.sampled, result.tasks.head(len(result.classes.task.unique()))
    points, name = sampled.head(_MOST_POINTS), "your tasks" if result.named else "farthest tasks"

    def draw(canvas: Canvas) -> None:
        spread, both = canvas.subplots(1, 2, sharex=True)
        bins = int(np.clip(len(sampled) ** 0.5, 5, 40))
        spread.hist(sampled.distance.astype(float).round(6), bins, rwidth=0.92)
        spread.vlines(marked.distance, 0, 0.12, "C1", transform=spread.get_xaxis_transform())
        spread.set(xlabel="distance from training", ylabel="sampled tasks")
        size = float(np.clip(6000 / len(points), 6, 28))
        both.scatter(points.distance, points.closeness, size, alpha=0.5, lw=0, label="sampled tasks")
        both.scatter(marked.distance, marked.closeness, 30, "C1", label=name)
        for task in marked.itertuples():
            both.annotate(str(task.task), (task.distance, task.closeness), (4, 4), textcoords="offset points")
        both.set(xlabel="distance from training", ylabel="closeness of its own classes")
        canvas.legend(loc="outside upper right", ncols=2)

    caption = (
        "Left: the distribution of distances. Right: tasks at the top right are both far from training and "
        "made of similar classes."
    )
    return Figure("distance-spread", draw, caption, (10, 3.9))


def intervention_report(result: "Intervention") -> Report:
    """What extra labels bought on the chosen tasks, beside as many on random ones."""
    summary = result.summary
    gains = points(summary.rename(columns={"low": "gain_low", "high": "gain_high"}), "gain")
    table = Table(
        summary.assign(gain=gains),
        columns={"score": "score", "outcome": "outcome", "{without:.1%}": "without", "{random:.1%}": "random"}
        | {"{chosen:.1%}": "chosen", "gain": "gain (95% interval)"},
        head=None,
        caption="Accuracy without extra labels, with them on random tasks, and with them on the tasks that "
        "the score chose. The gain is chosen minus random, in percentage points, on the same episodes.",
    )
    episodes = Table(result.episodes, "intervention-episodes")
    sections = [Section("Accuracy", [table]), Section("Episodes", [episodes], terminal=False)]
    return Report("intervention", "Extra labels for the hardest tasks", summary, sections, result.notes)


def calibration_report(result: "Calibration") -> Report:
    """What each mixture of base prototypes bought."""
    summary = result.summary
    table = Table(
        summary.assign(gain=points(summary, "gain"), lead=points(summary, "lead")),
        columns={"mixture": "mixture", "weight": "weight", "{accuracy:.1%}": "accuracy"}
        | {"gain": "gain (95% interval)", "lead": "lead (95% interval)"},
        caption="The gain is each mixture's accuracy minus that of no mixture. The lead is the matched "
        "mixture's accuracy minus this one's. Both are in percentage points, on the same episodes.",
    )
    saved = [Table(result.tuning, "calibration-tuning"), Table(result.episodes, "calibration-episodes")]
    sections = [Section("Accuracy", [table]), Section("All results", saved, terminal=False)]
    return Report("calibration", "Support features mixed with base classes", summary, sections, result.notes)


def rivals_report(result: "Rivals") -> Report:
    """Each episode's distances, and what they cost."""
    rows = result.distances.rename_axis("episode").reset_index()
    sections = [
        Section("Distances", [Table(rows, "rivals")]),
        Section("Seconds", [Table(result.times, "times")]),
    ]
    return Report("rivals", "Image-based distances from the training tasks", rows, sections)
