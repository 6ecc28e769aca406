"""The report of ``jaxtask rank``."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from jaxtask.report.document import Block, Canvas, Figure, Report, Section, Table
from jaxtask.report.figures import name_rows
from jaxtask.studies.ranking import Ranking

__all__ = ["ranking_report"]

_TITLES = {
    "accuracy": "accuracy",
    "knn": "k-NN",
    "logme": "LogME",
    "h_score": "H-score",
    "transrate": "TransRate",
    "leep": "LEEP",
    "nce": "NCE",
}


def ranking_report(ranking: Ranking, *others: Ranking) -> Report:
    """The recommended order, how stable it is, and what the other scores say, for each task."""
    if not others:
        title = f"Models for the task {ranking.target!r}"
        return Report("ranking", title, ranking.models, _sections(ranking, ""), ranking.notes)
    rankings = ranking, *others
    rows = pd.concat([each.models for each in rankings], ignore_index=True)
    overall = rows.dropna(subset="rank").assign(wins=rows["rank"] == 1).groupby("model", as_index=False)
    table = overall.agg(
        tasks=("task", "size"),
        wins=("wins", "sum"),
        mean_rank=("rank", "mean"),
        accuracy=("accuracy", "mean"),
    )
    table = table.sort_values(["tasks", "mean_rank"], ascending=[False, True])
    sections = [Section("Over all tasks", [Table(table, "ranking-overall", head=None)])]
    for number, each in enumerate(rankings, 1):
        sections += [
            replace(section, title=f"{each.target}: {section.title}", terminal=not place)
            for place, section in enumerate(_sections(each, f"-{number}"))
        ]
    notes = [note for each in rankings for note in each.notes]
    return Report("ranking", f"Models for {len(rankings)} tasks", rows, sections, notes)


def _sections(ranking: Ranking, suffix: str) -> list[Section]:
    models, by = ranking.models, _TITLES[ranking.by]
    ranked, count = models.dropna(subset="rank"), ranking.subsamples["subsample"].nunique()
    best = ranked.iloc[0]
    verdict = (
        f"Start from {best['model']}. It has the highest {by} on {ranking.rows:,} rows, and "
        f"comes first in {best['first']:.0%} of {count} random halves of them."
        if len(ranked) > 1
        else f"Only {best['model']} was scored, so there is nothing to compare it with."
    )
    spans = [
        f"{low}" if low == high else f"{low}-{high}"
        for low, high in ranked[["best_rank", "worst_rank"]].values
    ]
    order = Table(
        models.assign(span=pd.Series(spans).reindex(models.index, fill_value="failed")),
        columns={"rank": "rank", "model": "model", ranking.by: by, "first": "share of wins"}
        | {"span": "range of ranks", "width": "embedding size"},
        head=None,
        caption="The models were ranked again on each random half of the rows. The table shows how often "
        "each came first, and its best and worst rank.",
    )
    scores = Table(
        ranked,
        columns={"model": "model"} | {name: _TITLES[name] for name in ranking.scores["score"]},
        head=None,
        caption="Higher is better. LEEP and NCE need a model's own classifier. LogME, H-score and TransRate "
        "can favour larger embeddings.",
    )
    agreement = Table(
        ranking.scores,
        name=f"scores{suffix}",
        caption=f"Tau is Kendall's rank correlation between each score and {by}, over the models that have "
        "the score. Seconds include compilation.",
    )
    halves = Table(ranking.subsamples, name=f"subsamples{suffix}", caption=f"The {by} on each random half.")
    return [
        Section("Recommended order", [verdict, order, _stability(ranking, ranked, suffix), *_worth(ranked)]),
        Section("All scores", [scores]),
        Section("Agreement of the scores", [agreement], terminal=False),
        Section("Subsamples", [halves], terminal=False),
    ]


def _worth(ranked: pd.DataFrame) -> Iterator[Block]:
    columns = {"model": "model", "{accuracy:.1%}": "accuracy", "head": "head", "size": "million parameters"}
    caption = (
        "Accuracy is as jaxtask estimate gives it. Always predicting the majority class gets "
        f"{ranked.majority_accuracy.iloc[0]:.1%}."
    )
    if ranked.gflops.count():
        columns["gflops"] = "GFLOP"
        caption += " GFLOP is the computation per image, in billions of operations."
    yield Table(
        ranked.assign(size=ranked.parameters.astype(float) / 1e6), None, columns, None, caption=caption
    )
    if ranked.parameters.count() > 1:
        yield f"Choosing the largest model would give {ranked.model[ranked.parameters.idxmax()]}."


def _stability(ranking: Ranking, ranked: pd.DataFrame, suffix: str) -> Figure:
    def draw(canvas: Canvas) -> None:
        axes, halves = canvas.add_subplot(xlabel=_TITLES[ranking.by]), ranking.subsamples
        places = {name: place for place, name in enumerate(ranked.model)}
        axes.scatter(halves.score, halves.model.map(places), s=16, alpha=0.4, label="a random half")
        axes.scatter(ranked[ranking.by], range(len(ranked)), marker="D", color="C1", label="all rows")
        name_rows(axes, ranked.model)
        canvas.legend(loc="outside upper right", ncols=2)

    caption = "A half has fewer rows, so the halves may all score higher, or all lower, than the whole."
    return Figure(f"stability{suffix}", draw, caption, (9, 1.6 + 0.4 * len(ranked)))
