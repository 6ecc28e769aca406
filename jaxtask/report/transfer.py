"""The report of a transfer sweep: what the labels predicted, beside what happened."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from jaxtask._core.errors import listing
from jaxtask.report.document import Block, Canvas, Figure, Report, Section, Table
from jaxtask.report.figures import Axes, name_points, name_rows, panels
from jaxtask.report.text import cell, label
from jaxtask.studies.transfer import Transfer
from jaxtask.studies.transfer._tables import residuals

__all__ = ["transfer_report"]

_LEVEL = 0.05
_NO_BETTER = 0.01
_FEW_TARGETS = 20
_PANELS = 24
_HEADINGS = {"gain": "accuracy above majority", "mean_gain": "mean accuracy above majority"}
_HEADINGS["mean_lead"] = "mean accuracy above untrained"
_AXES = {
    "conditional_entropy": "H(Y|Z), nats",
    "test_error": "test error",
    "mutual_information": "mutual information, nats",
    "gain": "accuracy above the majority class",
}


def transfer_report(result: Transfer) -> Report:
    """The best sources, and then whether the labels predicted them."""
    title = f"Transfer on {result.name}"
    pairs, sources = result.pairs, result.sources
    if sources.empty:
        return Report("transfer", title, pairs, [Section("", ["No source has finished yet."])], result.notes)
    across: list[Block] = [
        *_verdict(sources),
        Table(
            sources.assign(points=100 * sources.mean_gain, lead=100 * sources.mean_lead),
            columns={"source": "source", "targets": "targets", "r": "r", "p": "p", "hardness_r": "r for H(Y)"}
            | {"{points:+z.1f}": "over majority", "{lead:+z.1f}": "over untrained"}
            | {"information_r": "r for mutual info"},
            caption="r is the correlation of H(Y|Z) with test error over a source's targets; r for H(Y) uses "
            "the target's hardness instead. Next are the mean points of accuracy gained over the majority "
            "class and over the untrained network, and the correlation of mutual information with the first.",
        ),
        *_scatters(result, "conditional_entropy", "test_error", "", "Lower entropy should mean lower error."),
        *_scatters(
            result, "mutual_information", "gain", "information_", "More information should mean more gain."
        ),
    ]
    saved = {"transfer": pairs, "transfer-sources": sources}
    if len(result.choices):
        saved |= {"transfer-within": result.within, "transfer-choices": result.choices}
    if len(result.best):
        saved["transfer-best"] = result.best
    tables = [Table(rows, name, headings=_HEADINGS, level=95) for name, rows in saved.items()]
    sections = [
        *_best_section(result),
        *choice_section(result),
        Section("Across targets: conditional entropy against test error", across),
        Section("Hardness against the error of a network trained on the task", [*_hardness(result)]),
        Section("All results", tables, terminal=False),
    ]
    return Report("transfer", title, pairs, sections, result.notes)


def _best_section(result: Transfer) -> Iterator[Section]:
    if result.best.empty:
        return
    best, blocks = result.best.sort_values("lead", ascending=False, kind="stable"), list[Block]()
    if best.lead.notna().any():
        worse, free = best.target[best.lead_high < 0], 100 * (best.untrained - best.majority).mean()
        blocks.append(
            f"The best source is clearly ahead of an untrained network for {(best.lead_low > 0).sum()} of "
            f"{len(best)} targets. On average, that network gains {free:z.1f} points over the majority "
            f"class, and the best source adds {100 * best.lead.mean():z.1f}."
            + (f" Every source is clearly worse than none for {listing(worse)}." if len(worse) else "")
        )
    luck = f"the test rows and the {result.seeds} seeds"
    if result.seeds == 1:
        luck = "the test rows, but not the luck of training (see --seeds)"
    figures = 100 * best[["accuracy", "untrained", "lead"]].assign(
        margin=best.accuracy - best.low, lead_margin=best.lead - best.lead_low
    )
    table = Table(
        best.assign(**figures),
        columns={"target": "target", "source": "best source", "{accuracy:.1f} ± {margin:.1f}": "accuracy, %"}
        | {"{untrained:.1f}": "untrained", "{lead:+z.1f} ± {lead_margin:.1f}": "lead", "ties": "ties"},
        head=40,
        caption="The best of several sources is partly lucky, and the 95% intervals allow for that. They "
        f"cover {luck}. Ties are the other sources that are not clearly worse.",
    )

    def draw(canvas: Canvas) -> None:
        axes, rows = canvas.add_subplot(xlabel="accuracy, %"), range(len(best))
        axes.hlines(rows, 100 * best.low, 100 * best.high, "C0")
        for name, colour, marker in (
            ("majority", "C6", "|"),
            ("untrained", "C1", "x"),
            ("accuracy", "C0", "o"),
        ):
            axes.scatter(
                100 * best[name],
                rows,
                24,
                colour,
                marker=marker,
                label=name.replace("accuracy", "best source"),
            )
        name_rows(axes, best.source + " \u2192 " + best.target, 50)
        axes.grid(axis="x")
        canvas.legend(loc="outside upper right", ncols=3)

    figure = Figure("transfer-best", draw, "Each line is a 95% interval.", (9, 1.4 + 0.25 * len(best)))
    yield Section("The best source for each target", [*blocks, table, figure])


def choice_section(result: Transfer) -> Iterator[Section]:
    """How well H(Y|Z) chooses a target's source. There is none unless there are enough sources."""
    found = result.within.iloc[0]
    if math.isnan(found.r):
        return
    answer = "was not confirmed"
    if found.r > 0 and found.p < _LEVEL:
        answer = "held" if found.lost < found.random_lost else "held in part"
    verdict = (
        f"The prediction {answer}. Within a target, H(Y|Z) and test error correlate at r = {found.r:.2f} "
        f"(p = {cell(found.p)}; {found.sources:.0f} sources, {found.targets:.0f} targets). On average, "
        f"choosing the source with the lowest H(Y|Z) lost {100 * found.lost:.2f} points of accuracy against "
        "each target's best source. Using one source for all targets, the best in hindsight, lost "
        f"{100 * found.single_lost:.2f}, and choosing at random lost {100 * found.random_lost:.2f}."
    )
    choices = result.choices.sort_values("random_lost", ascending=False)
    table = Table(
        choices.assign(lost=100 * choices.lost, random_lost=100 * choices.random_lost),
        columns={"target": "target", "predicted": "predicted source", "best": "best source"}
        | {"{lost:.1f}": "points lost", "{random_lost:.1f}": "lost at random"},
        head=5,
        caption="Points of accuracy lost against the best source, by the predicted source and by a random "
        "one. The targets where the choice matters most come first.",
    )

    def draw(canvas: Canvas) -> None:
        x, y = (matrix.stack().dropna() for matrix in residuals(result.pairs))
        axes = canvas.add_subplot(xlabel="H(Y|Z), nats", ylabel="test error, points")
        axes.scatter(x, 100 * y, 12, alpha=0.6, lw=0)
        axes.grid()
        order = x.abs().sort_values(ascending=False).index
        name_points(axes, x[order], 100 * y[order], map(" \u2192 ".join, order), most=12)

    caption = (
        "Each point is a pair, after subtracting the average effects of its source and its target. Lower "
        "entropy should mean lower error."
    )
    figure = Figure("transfer-within", draw, caption, (8, 5))
    yield Section("Within a target: is the predicted source the best?", [verdict, table, figure])


def _held(r: pd.Series, p: pd.Series) -> str:
    sure = ((r > 0) & (p < _LEVEL)).sum()
    positive = f"r is positive for {(r > 0).sum()} of {r.count()} sources, {sure} of them at p < {_LEVEL}"
    return f"median r is {r.median():.2f}; {positive}"


def _verdict(sources: pd.DataFrame) -> Iterator[str]:
    if sources.r.isna().all():
        yield "No correlation can be given: a source needs three targets that differ in entropy and in error."
        return
    share = ((sources.r > 0) & (sources.p < _LEVEL)).sum() / sources.r.count()
    answer = "held" if share > 0.8 else "held in part" if share else "was not confirmed"
    if share and sources.hardness_r.median() > sources.r.median() - _NO_BETTER:
        answer += ", but hardness alone predicts as well"
    yield f"Across targets, the prediction {answer}. For H(Y|Z) and error, {_held(sources.r, sources.p)}."
    if share < 1 and (most := sources.targets.max()) < _FEW_TARGETS:
        t = stdtrit(most - 2, 1 - _LEVEL / 2)
        needed = t / math.sqrt(most - 2 + t**2)
        yield f"The test is weak: with only {most} targets, p < {_LEVEL} needs an r above {needed:.2f}."
    if sources.hardness_r.notna().any():
        yield f"For H(Y) alone, which ignores the source, median r is {sources.hardness_r.median():.2f}."
    if sources.information_r.notna().any():
        gain, lead = 100 * sources.mean_gain.mean(), 100 * sources.mean_lead.mean()
        learned = "" if math.isnan(lead) else f" Training accounts for {lead:+z.1f} of that."
        yield (
            f"On average the SVMs were {abs(gain):.1f} points {'better' if gain > 0 else 'worse'} than the "
            f"majority class.{learned} For mutual information and the accuracy gained, "
            f"{_held(sources.information_r, sources.information_p)}."
        )


def _scatters(result: Transfer, x: str, y: str, prefix: str, expectation: str) -> Iterator[Figure]:
    """A panel for each source, a page of them at a time. ``prefix`` names the correlation of x with y."""

    def draw(axes: Axes, source: Any) -> None:
        own = result.pairs[result.pairs.source == source["source"]].dropna(subset=[x, y])
        r, p = source[f"{prefix}r"], source[f"{prefix}p"]
        axes.scatter(own[x], own[y], 18, alpha=0.75, lw=0)
        if not math.isnan(r):
            line, ends = np.poly1d(np.polyfit(own[x], own[y], 1)), own[x].quantile([0, 1])
            axes.plot(ends, line(ends), "C1", lw=1.2)
            odd = own.iloc[np.argsort(-np.abs(own[y] - line(own[x])))]
            name_points(axes, odd[x], odd[y], odd.target, size=6.5, most=3)
        figures = "no correlation" if math.isnan(r) else f"r = {r:.2f}, p = {cell(p)}"
        axes.set_title(f"{label(source['source'], 32)}\n{figures}", fontsize=9)
        axes.locator_params(nbins=4)
        axes.grid()

    sources = result.sources[result.sources.targets > 0].to_dict("records")
    for page, start in enumerate(range(0, len(sources), _PANELS), 1):
        yield panels(
            f"transfer-{y.replace('_', '-')}-{page}".removesuffix("-1"),
            sources[start : start + _PANELS],
            draw,
            "Each panel is a source, and each point is a target. The targets farthest from the line are "
            f"named. {expectation}",
            labels=(_AXES[x], _AXES[y]),
            same_y=True,
        )


def _hardness(result: Transfer) -> Iterator[Block]:
    found, sources = result.hardness.iloc[0], result.sources[result.sources.compared]
    rose = found.r > 0 and found.p < _LEVEL
    yield (
        "No correlation can be given: it needs three few-class sources that differ in hardness and error."
        if math.isnan(found.r)
        else f"{'Harder tasks had more errors' if rose else 'Errors did not clearly rise with hardness'}: "
        f"r = {found.r:.2f}, p = {cell(found.p)}, over {found.sources:.0f} sources with few classes."
    )
    yield Table(
        result.sources.sort_values("hardness", ascending=False),
        columns={"source": "source", "classes": "classes", "hardness": "H(Y)"}
        | {"dedicated_error": "network's error", "majority_error": "majority error"},
    )

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        axes.vlines(sources.hardness, sources.dedicated_error, sources.majority_error, "#d9dde2", zorder=0)
        axes.scatter(sources.hardness, sources.majority_error, 40, "C6", marker="_", label="majority class")
        axes.scatter(sources.hardness, sources.dedicated_error, 24, "C0", label="trained network")
        axes.set(xlabel="hardness H(Y), nats", ylabel="test error", xlim=0, ylim=0)
        axes.legend(loc="upper left")
        worst = sources.sort_values("dedicated_error", ascending=False)
        name_points(axes, worst.hardness, worst.dedicated_error, worst.source)

    if len(sources):
        caption = (
            "Each source's hardness against its network's error. Sources with many classes are left out."
        )
        yield Figure("transfer-hardness", draw, caption, (8, 5))
