"""The reports of hardness and transferability."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.errors import listing
from jaxtask.report.document import Block, Canvas, Figure, Report, Section, Table
from jaxtask.report.figures import name_points, name_rows
from jaxtask.report.text import label
from jaxtask.studies.labels import LEAST_GAIN, Hardness, Transferability

__all__ = ["hardness_report", "transferability_report"]

_MOST_BARS = 360
_BARS_IN_ONE_COLUMN = 45
_TASKS_AT_A_GLANCE = 60
_MOST_MAPPED = 400
_MOST_SENTENCES = 3
_MOST_SECTIONS = 12
_FIGURES = {
    "gain": "gain",
    "conditional_entropy": "H(Y|Z)",
    "hardness": "H(Y)",
    "mutual_information": "mutual info",
    "majority_error": "majority error",
    "rows": "rows",
    "heldout_entropy": "held out",
    "shuffled_entropy": "by chance",
}
_LEGEND = (
    "H(Y) is the entropy of the target's labels, in nats, and H(Y|Z) is what remains once the source's label "
    "is known. Mutual info is their difference. 'Held out' is H(Y|Z) on held-out rows, and 'by chance' is "
    "H(Y|Z) with shuffled labels. Gain is the share of H(Y) that the source removes on held-out rows. A ? "
    f"marks a gain that may be due to chance; any other of {LEAST_GAIN:.0%} or more counts as clear."
)
_HEADINGS = {
    "explained": "gain",
    "mean_gain": "mean gain",
    "heldout_entropy": "held-out entropy",
    "supported": "beats chance",
    "clear": "clear gain",
}


def hardness_report(result: Hardness, *, top: int = defaults.TOP_LABELS) -> Report:
    """The hardest ``top`` tasks and the easiest few."""
    tasks = result.tasks
    first, last = tasks.iloc[0], tasks.iloc[-1]
    summary = f"'{first.task}' has a hardness of {first.hardness:.3f} nats."
    if len(tasks) > 1:
        summary = f"Of {len(tasks):,} tasks, '{first.task}' is the hardest and '{last.task}' the easiest."
    columns = {name: name for name in ("task", "hardness", "classes", "majority_error", "rows")}
    caption = (
        "Hardness is the entropy H(Y) of the labels, in nats; a balanced yes/no task has 0.693. "
        "Majority error is the error of always predicting the commonest class, which a model has to beat."
    )
    table = Table(tasks, "hardness", columns, head=top, tail=3, bar="hardness", caption=caption)
    section = Section("Which tasks are hard?", [summary, table, _hardness_bars(tasks)])
    return Report("hardness", f"Hardness of {result.name}", tasks, [section], result.notes)


def transferability_report(result: Transferability, *, top: int = defaults.TOP_LABELS) -> Report:
    """The best sources of each named target, the best targets of one source, or the best of all pairs."""
    pairs, targets = result.pairs, result.pairs.target.unique()
    tables = [Table(pairs, "transferability", bar="explained", headings=_HEADINGS)]
    if pairs.source.nunique() == 1 < len(targets):
        blocks = [*_verdicts(pairs, result.comparisons, top), *_ranking(pairs, "target", 1, top)]
        sections = [Section(f"What does {pairs.source[0]} transfer to?", blocks)]
    elif len(targets) == 1 or (len(result.comparisons) and len(targets) <= _MOST_SECTIONS):
        sections = []
        for number, (target, own) in enumerate(pairs.groupby("target", sort=False), 1):
            verdicts = _verdicts(own, result.comparisons[result.comparisons.target == target], top)
            blocks = [*verdicts, *_ranking(own, "source", number, top)]
            sections.append(Section(f"What transfers to {target}?", blocks))
    else:
        blocks = [*_verdicts(pairs, result.comparisons, top), *_best(pairs, top)]
        helpful = _helpfulness(pairs)
        tables.append(Table(helpful, "transferability-sources", headings=_HEADINGS))
        sections = [
            Section("What transfers to what?", blocks),
            Section("Which source helps the most tasks?", [_sources(helpful, top)], pairs.clear.any()),
            Section("Map of all gains", _heat_maps(pairs), terminal=False),
            Section("Low H(Y|Z) may only mean an easy target", [_against_hardness(pairs)], terminal=False),
        ]
    if len(result.comparisons):
        tables.append(Table(result.comparisons, "transferability-comparisons", level=95))
    sections.append(Section("All pairs", tables, terminal=False))
    return Report("transferability", f"Transferability in {result.name}", pairs, sections, result.notes)


def _ranking(pairs: pd.DataFrame, varying: str, number: int, top: int) -> list[Block]:
    """For one source or one target, the gain of each of the best pairs."""
    best = pairs.dropna(subset="explained").sort_values("explained", ascending=False, kind="stable").head(20)

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="gain, % of H(Y)", ylabel=varying)
        colours = np.where(best.clear, "C0", "#b9bfc7")
        bars = axes.barh(range(len(best)), 100 * best.explained, 0.72, color=colours)
        texts = list(map(_as_gain, best.explained, best.supported))
        if varying == "source":
            for place, title in zip(np.flatnonzero(best.clear), ("best", "runner-up"), strict=False):
                texts[place] += f"  {title}"
        axes.bar_label(bars, texts, padding=3, fontsize=9)
        name_rows(axes, best[varying])
        axes.set_xlim(0, 130 * best.explained.to_numpy().max(initial=0.01))

    caption = "The share of the target's uncertainty that the source removes. Grey means no clear gain."
    return [
        Table(_view(pairs), None, {varying: varying, **_FIGURES}, top, caption=_LEGEND),
        Figure(f"transfer-ranking-{number}".removesuffix("-1"), draw, caption, (8, 1.1 + 0.22 * len(best))),
    ]


def _best(pairs: pd.DataFrame, top: int) -> Iterator[Block]:
    """Each target's best source and, if one source wins most, the best of the others too."""
    columns, best = {"pair": "source -> target", **_FIGURES}, pairs.drop_duplicates("target")
    helped = best.target.isin(pairs.target[pairs.clear])
    caption = f"Each target with its best source. {_LEGEND}"
    if helped.any() and not helped.all():
        best, caption = best[helped], f"{caption} No source clearly helps {listing(best.target[~helped])}."
    yield Table(_view(best), None, columns, top, caption=caption)
    wins = best.source[best.clear].value_counts()
    if len(wins) and wins.iloc[0] > max(len(helped) / 3, 3):
        others = pairs[pairs.clear & (pairs.source != wins.index[0])].drop_duplicates("target")
        yield (
            f"{wins.index[0]} is the best source for {wins.iloc[0]:,} of {len(helped):,} targets."
            + (" Without it, the best sources are:" if len(others) else "")
        )
        if len(others):
            yield Table(_view(others), None, columns, top)


def _view(pairs: pd.DataFrame) -> pd.DataFrame:
    gain = list(map(_as_gain, pairs.explained, pairs.supported))
    return pairs.round(3).assign(pair=pairs.source + " -> " + pairs.target, gain=gain)


def _as_gain(share: float, supported: bool = True) -> str:
    """In percent of H(Y), with a mark if it may be chance.

    >>> _as_gain(0.254), _as_gain(0.0042), _as_gain(0.03, supported=False)
    ('25%', '0.4%', '3.0%?')
    """
    return "-" if pd.isna(share) else f"{share:.{int(share < 0.0995)}%}{'' if supported else '?'}"


def _verdicts(pairs: pd.DataFrame, comparisons: pd.DataFrame, top: int) -> list[Block]:
    if not pairs.supported.any():
        return ["The data cannot support a ranking: no source does clearly better than chance."]
    if not pairs.clear.any():
        return [f"No source gains even {LEAST_GAIN:.0%}: some beat chance, but by too little to matter."]
    if comparisons.empty:
        slight = (pairs.supported & ~pairs.clear).sum()
        rest = f" In {slight:,} more, the gain beats chance but is under {LEAST_GAIN:.0%}." if slight else ""
        return [f"In {pairs.clear.sum():,} of {len(pairs):,} pairs the source gives a clear gain.{rest}"]
    best = pairs.drop_duplicates("target").set_index("target").loc[comparisons.target]
    leads = -comparisons[["difference", "high", "low"]].to_numpy() / best.hardness.to_numpy()[:, None]
    leads = leads.clip(-1, 1)
    view = comparisons.assign(
        gain=list(map(_as_gain, best.explained, best.supported)),
        lead=[f"{lead:z.1%}" for lead in leads[:, 0]],
        interval=[f"{low:z.1%} to {high:z.1%}" for _, low, high in leads],
        clear=comparisons.decided & best.clear.to_numpy() & (leads[:, 0] >= LEAST_GAIN),
    )
    if len(view) <= _MOST_SENTENCES:
        return [_comparison(found) for found in view.itertuples()]
    columns = {name: name for name in ("target", "best", "gain", "next", "lead")}
    columns |= {"interval": "95% interval", "clear": "clear"}
    caption = "The lead is the best source's gain minus the next best source's."
    return [Table(view, None, columns, top, caption=caption)]


def _comparison(found: Any) -> str:
    figures = f"it gains {found.gain}, and leads by {found.lead} (95% interval {found.interval})"
    if found.clear:
        return f"For {found.target}, {found.best} is clearly a better source than {found.next}: {figures}."
    if found.decided:
        return f"For {found.target}, {found.best} beats {found.next} by too little to matter: {figures}."
    return f"For {found.target}, the data cannot rank {found.best} above {found.next}: {figures}."


def _helpfulness(pairs: pd.DataFrame) -> pd.DataFrame:
    gain = pairs.explained.where(pairs.supported, 0)
    best = pairs.index.isin(pairs[pairs.supported].drop_duplicates("target").index)
    pairs = pairs.assign(gain=gain, helped=gain > 0, best=best)
    table = pairs.groupby("source", sort=False, as_index=False).agg(
        mean_gain=("gain", "mean"),
        targets_helped=("helped", "sum"),
        best_for=("best", "sum"),
        clearly_helped=("clear", "sum"),
    )
    return table.sort_values("mean_gain", ascending=False, kind="stable")


def _sources(sources: pd.DataFrame, top: int) -> Block:
    if not sources.clearly_helped.any():
        return "No source clearly helps any target."
    return Table(
        sources.assign(gain=sources.mean_gain.map(_as_gain))[sources.clearly_helped > 0],
        columns={"source": "source", "gain": "mean gain"}
        | {"clearly_helped": "targets clearly helped", "best_for": "times best"},
        head=min(top, 5),
        caption="A source with many classes tells more, but is also harder to learn: see jaxtask hardness.",
    )


def _usual_limit(hardness: pd.Series) -> float:
    """The end of an axis that leaves out tasks of so many classes that they would flatten all the others."""
    return 1.1 * max(hardness[hardness <= 2.5 * hardness.quantile(0.8)].max(), math.log(2))


def _hardness_bars(tasks: pd.DataFrame) -> Figure:
    """A bar for each task, in up to three columns."""
    caption = "Hardness of each task, hardest first."
    if len(tasks) > _MOST_BARS:
        tasks = pd.concat([tasks.head(_MOST_BARS // 2), tasks.tail(_MOST_BARS // 2)])
        caption = f"The {_MOST_BARS // 2} hardest and the {_MOST_BARS // 2} easiest tasks."
    limit = _usual_limit(tasks.hardness)
    if (tasks.hardness > limit).any():
        caption += " Orange bars are longer than the axis, and are cut short."
    columns = min(3, math.ceil(len(tasks) / _BARS_IN_ONE_COLUMN))
    length = math.ceil(len(tasks) / columns)
    font = 9 if columns == 1 else 7.5

    def draw(canvas: Canvas) -> None:
        for column, axes in enumerate(canvas.subplots(1, columns, squeeze=False)[0]):
            part = tasks.iloc[column * length : (column + 1) * length]
            colours = np.where(part.hardness > limit, "C1", "C0")
            bars = axes.barh(range(len(part)), part.hardness.clip(upper=limit), 0.72, color=colours)
            axes.bar_label(bars, [f"{value:.2f}" for value in part.hardness], padding=2, fontsize=font - 1)
            name_rows(axes, part.task, 36, fontsize=font)
            axes.set(xlim=(0, 1.22 * limit), ylim=(length - 0.4, -0.6), xlabel="H(Y), nats")
            axes.tick_params(axis="y", length=0)

    return Figure("hardness-bars", draw, caption, (8 if columns == 1 else 11, 0.8 + length * font / 48))


def _heat_maps(pairs: pd.DataFrame) -> list[Figure]:
    """The whole map and, if that is too large to read at a glance, its most related tasks before it."""
    shares = pairs.pivot(index="source", columns="target", values="explained").clip(lower=0)
    whole = _heat_map("transfer-map", shares, _MOST_MAPPED)
    if max(shares.shape) <= 1.5 * _TASKS_AT_A_GLANCE:
        return [whole]
    return [_heat_map("transfer-map-strongest", shares, _TASKS_AT_A_GLANCE), whole]


def _heat_map(name: str, shares: pd.DataFrame, most: int) -> Figure:
    caption = "Gain: the share of a target's uncertainty that a source removes. Related tasks are adjacent."
    if shares.isna().any(axis=None):
        caption += " Grey marks a task paired with itself, a target with one class, or no rows in common."
    if max(shares.shape) > most:
        strength = pd.concat([shares.max(axis=0), shares.max(axis=1)]).groupby(level=0).max()
        shares = shares.loc[strength[shares.index].nlargest(most).index]
        shares = shares[strength[shares.columns].nlargest(most).index]
        caption = f"The {most} tasks with the strongest links. {caption}"
    pitch = float(np.clip(8 / max(shares.shape), 0.105, 0.4))
    font = min(9, 62 * pitch)
    longest = max(len(label(task, 36)) for task in (*shares.index, *shares.columns))
    margin = max(1.3, 0.3 + font / 115 * longest)
    width, height = pitch * shares.shape[1], pitch * shares.shape[0]
    size = (margin + width + 1.1, margin + max(height, 1.5) + 0.15)

    def draw(canvas: Canvas) -> None:
        from matplotlib.colors import PowerNorm

        rows = _cluster(shares)
        ordered = shares.loc[rows, rows if set(rows) == set(shares.columns) else _cluster(shares.T)]
        # Placed by hand, in inches: automatic layout measures hundreds of labels several times over.
        canvas.set_layout_engine("none")
        top, tall, inches = size[1] - 0.15, np.clip(height, 1.5, 4), np.tile(size, 2)
        place = np.array([margin, top - height, width, height]) / inches
        axes = canvas.add_axes(place, xticks=[], yticks=[], facecolor="#d9dde2")
        mesh = axes.pcolormesh(ordered.to_numpy()[::-1], cmap="YlGnBu", norm=PowerNorm(0.5, 0, 1))
        for row, task in enumerate(ordered.index[::-1]):
            axes.text(-0.3, row + 0.5, label(task, 36), size=font, ha="right", va="center")
        for column, task in enumerate(ordered.columns):
            axes.text(column + 0.5, -0.3, label(task, 36), size=font, ha="center", va="top", rotation=90)
        axes.text(-0.3, -0.3, "rows: sources\ncolumns: targets", size=8, ha="right", va="top", color="C6")
        scale = canvas.colorbar(mesh, canvas.add_axes([size[0] - 0.9, top - tall, 0.16, tall] / inches))
        scale.set_ticks([0, 0.02, 0.1, 0.25, 0.5, 1], labels=["0", "2%", "10%", "25%", "50%", "100%"])
        scale.set_label("gain, % of H(Y)", size=8, color="C6", labelpad=0)

    return Figure(name, draw, caption, size)


def _cluster(shares: pd.DataFrame) -> pd.Index:
    """Orders the rows so that those which explain the same targets are neighbours."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import pdist

    if len(shares) < 3:
        return shares.index
    itself = shares.index.to_numpy()[:, None] == shares.columns.to_numpy()
    profiles = np.sqrt(np.where(itself, shares.max(axis=1).fillna(0).to_numpy()[:, None], shares.fillna(0)))
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True) + 1e-9
    return shares.index[leaves_list(linkage(pdist(profiles), "average", optimal_ordering=True))]


def _against_hardness(pairs: pd.DataFrame) -> Figure:
    """How much of the conditional entropy is only the target's own hardness."""
    limit = _usual_limit(pairs.hardness)
    shown = pairs[pairs.hardness <= limit]

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="hardness of the target, H(Y)", ylabel="conditional entropy, H(Y|Z)")
        axes.axline((0, 0), slope=1, color="C6", linewidth=0.8)
        size = float(np.clip(4000 / len(pairs), 5, 28))
        for clear, colour, name in (False, "C1", "no clear gain"), (True, "C0", "clear gain"):
            some = shown[shown.clear == clear]
            axes.scatter(some.hardness, some.conditional_entropy, size, colour, alpha=0.6, lw=0, label=name)
        best = shown[shown.clear].drop_duplicates("target")
        name_points(axes, best.hardness, best.conditional_entropy, best.source + " \u2192 " + best.target)
        axes.legend(loc="upper left", markerscale=math.sqrt(28 / size))

    caption = "Each point is a pair. On the diagonal, the source tells nothing about the target."
    caption += " Each target's best pair is named where there is room."
    if len(shown) < len(pairs):
        caption += f" {len(pairs) - len(shown):,} pairs with much harder targets are off the scale."
    return Figure("transfer-against-hardness", draw, caption, (9, 5.5))
