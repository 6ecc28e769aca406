"""The reports of the studies of task distance that have no command."""

from typing import TYPE_CHECKING

from jaxtask.report.document import Report, Section, Table
from jaxtask.report.tables import points

if TYPE_CHECKING:
    from jaxtask.studies.calibration import Calibration
    from jaxtask.studies.intervention import Intervention
    from jaxtask.studies.rivals import Rivals


def intervention_report(result: "Intervention") -> Report:
    """What extra labels bought on the chosen tasks, beside as many on random ones."""
    summary = result.summary
    shares = summary[["without", "random", "chosen"]].map("{:.1%}".format)
    gains = points(summary.rename(columns={"low": "gain_low", "high": "gain_high"}), "gain")
    view = summary[["score", "outcome"]].join(shares).assign(**{"gain (95% interval)": gains})
    caption = (
        "Accuracy without extra labels, with them on random tasks, and with them on the tasks that the score "
        "chose. The gain is chosen minus random, in percentage points, on the same episodes."
    )
    sections = [
        Section("Accuracy", [Table(view, head=len(view), caption=caption)]),
        Section("Episodes", [Table(result.episodes, "intervention-episodes")], terminal=False),
    ]
    return Report("intervention", "Extra labels for the hardest tasks", summary, sections, result.notes)


def calibration_report(result: "Calibration") -> Report:
    """What each mixture of base prototypes bought."""
    summary = result.summary
    view = summary[["mixture", "weight"]].assign(
        accuracy=summary.accuracy.map("{:.1%}".format),
        **{f"{name} (95% interval)": points(summary, name) for name in ("gain", "lead")},
    )
    caption = (
        "The gain is each mixture's accuracy minus that of no mixture. The lead is the matched mixture's "
        "accuracy minus this one's. Both are in percentage points, on the same episodes."
    )
    tables = [Table(result.tuning, "calibration-tuning"), Table(result.episodes, "calibration-episodes")]
    sections = [
        Section("Accuracy", [Table(view, caption=caption)]),
        Section("All results", tables, terminal=False),
    ]
    return Report("calibration", "Support features mixed with base classes", summary, sections, result.notes)


def rivals_report(result: "Rivals") -> Report:
    """Each episode's distances, and what they cost."""
    rows = result.distances.rename_axis("episode").reset_index()
    sections = [
        Section("Distances", [Table(rows, "rivals")]),
        Section("Seconds", [Table(result.times, "times")]),
    ]
    return Report("rivals", "Image-based distances from the training tasks", rows, sections)
