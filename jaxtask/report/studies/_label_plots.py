"""Figures of hardness and transferability that stay legible at hundreds of tasks."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxtask.report._points import name_points
from jaxtask.report.document import Figure
from jaxtask.report.text import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_MOST_BARS = 360
_BARS_IN_ONE_COLUMN = 45
_TASKS_AT_A_GLANCE = 60
_MOST_MAPPED = 400


def _usual_limit(hardness: pd.Series) -> float:
    """The end of an axis that leaves out tasks of so many classes that they would flatten all the others."""
    return 1.1 * max(hardness[hardness <= 2.5 * hardness.quantile(0.8)].max(), math.log(2))


def hardness_bars(tasks: pd.DataFrame) -> Figure:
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

    def draw(canvas: "Canvas") -> None:
        for column, axes in enumerate(canvas.subplots(1, columns, squeeze=False)[0]):
            part = tasks.iloc[column * length : (column + 1) * length]
            colours = np.where(part.hardness > limit, "C1", "C0")
            bars = axes.barh(range(len(part)), part.hardness.clip(upper=limit), 0.72, color=colours)
            axes.bar_label(bars, [f"{value:.2f}" for value in part.hardness], padding=2, fontsize=font - 1)
            axes.set_yticks(range(len(part)), [label(name, 36) for name in part.task], fontsize=font)
            axes.set(xlim=(0, 1.22 * limit), ylim=(length - 0.4, -0.6), xlabel="H(Y), nats")
            axes.tick_params(axis="y", length=0)

    return Figure("hardness-bars", draw, caption, (8 if columns == 1 else 11, 0.8 + length * font / 48))


def heat_maps(pairs: pd.DataFrame) -> list[Figure]:
    """The whole map and, if that is too large to read at a glance, its most related tasks before it."""
    shares = pairs.pivot(index="source", columns="target", values="explained").clip(lower=0)
    maps = []
    for name, most in ("transfer-map-strongest", _TASKS_AT_A_GLANCE), ("transfer-map", _MOST_MAPPED):
        if most == _MOST_MAPPED or max(shares.shape) > 1.5 * most:
            maps.append(_heat_map(name, shares, most))
    return maps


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
    margin = max(
        1.3, 0.3 + font / 115 * max(len(label(task, 36)) for task in (*shares.index, *shares.columns))
    )
    width, height = pitch * shares.shape[1], pitch * shares.shape[0]
    size = (margin + width + 1.1, margin + max(height, 1.5) + 0.15)

    def draw(canvas: "Canvas") -> None:
        from matplotlib import colormaps
        from matplotlib.colors import PowerNorm

        rows = _cluster(shares)
        square = set(shares.index) == set(shares.columns)
        ordered = shares.loc[rows, rows if square else _cluster(shares.T)]
        # Placed by hand, in inches: automatic layout measures hundreds of labels several times over.
        canvas.set_layout_engine("none")
        top, inches = size[1] - 0.15, np.tile(size, 2)
        axes = canvas.add_axes(tuple(np.array([margin, top - height, width, height]) / inches))
        colours = colormaps["YlGnBu"].with_extremes(bad="#d9dde2")
        mesh = axes.pcolormesh(ordered.to_numpy()[::-1], cmap=colours, norm=PowerNorm(0.5, 0, 1))
        for place, task in enumerate(ordered.index[::-1]):
            axes.text(-0.3, place + 0.5, label(task, 36), size=font, ha="right", va="center")
        for place, task in enumerate(ordered.columns):
            axes.text(place + 0.5, -0.3, label(task, 36), size=font, ha="center", va="top", rotation=90)
        axes.text(-0.3, -0.3, "rows: sources\ncolumns: targets", size=8, ha="right", va="top", color="C6")
        axes.set_axis_off()
        tall = np.clip(height, 1.5, 4)
        scale = canvas.colorbar(
            mesh, canvas.add_axes(tuple(np.array([size[0] - 0.9, top - tall, 0.16, tall]) / inches))
        )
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


def against_hardness(pairs: pd.DataFrame) -> Figure:
    """How much of the conditional entropy is only the target's own hardness."""
    limit = _usual_limit(pairs.hardness)
    shown = pairs[pairs.hardness <= limit]

    def draw(canvas: "Canvas") -> None:
        axes = canvas.subplots()
        axes.axline((0, 0), slope=1, color="C6", linewidth=0.8)
        size = float(np.clip(4000 / len(pairs), 5, 28))
        for clear, colour, name in (False, "C1", "no clear gain"), (True, "C0", "clear gain"):
            some = shown[shown.clear == clear]
            axes.scatter(some.hardness, some.conditional_entropy, size, colour, alpha=0.6, lw=0, label=name)
        best = shown[shown.clear].drop_duplicates("target")
        name_points(axes, best.hardness, best.conditional_entropy, best.source + " \u2192 " + best.target)
        axes.set(xlabel="hardness of the target, H(Y)", ylabel="conditional entropy, H(Y|Z)")
        axes.legend(loc="upper left", markerscale=math.sqrt(28 / size))

    caption = "Each point is a pair. On the diagonal, the source tells nothing about the target."
    caption += " Each target's best pair is named where there is room."
    if len(shown) < len(pairs):
        caption += f" {len(pairs) - len(shown):,} pairs with much harder targets are off the scale."
    return Figure("transfer-against-hardness", draw, caption, (9, 5.5))


def as_gain(share: float, supported: bool = True) -> str:
    """In percent of H(Y), with a mark if it may be chance.

    >>> as_gain(0.254), as_gain(0.0042), as_gain(0.03, supported=False)
    ('25%', '0.4%', '3.0%?')
    """
    return f"{share:.{int(share < 0.0995)}%}{'' if supported else '?'}"


def ranking_bars(pairs: pd.DataFrame, varying: str, suffix: str) -> Figure:
    """For one source or one target, the gain of each of the best pairs."""
    best = pairs.dropna(subset="explained").sort_values("explained", ascending=False, kind="stable").head(20)

    def draw(canvas: "Canvas") -> None:
        axes, places = canvas.subplots(), range(len(best))
        bars = axes.barh(places, 100 * best.explained, 0.72, color=np.where(best.clear, "C0", "#b9bfc7"))
        texts = [as_gain(share, sure) for share, sure in zip(best.explained, best.supported, strict=True)]
        if varying == "source":
            for place, title in zip(np.flatnonzero(best.clear), ("best", "runner-up"), strict=False):
                texts[place] += f"  {title}"
        axes.bar_label(bars, texts, padding=3, fontsize=9)
        axes.set_yticks(places, [label(name) for name in best[varying]])
        axes.set(xlabel="gain, % of H(Y)", ylabel=varying, ylim=(len(best) - 0.4, -0.6))
        axes.set_xlim(0, 130 * best.explained.to_numpy().max(initial=0.01))

    caption = "The share of the target's uncertainty that the source removes. Grey means no clear gain."
    return Figure(f"transfer-ranking{suffix}", draw, caption, (8, 1.1 + 0.22 * len(best)))
