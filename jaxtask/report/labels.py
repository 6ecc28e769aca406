"""The reports of hardness and transferability."""

from collections.abc import Iterator

import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.wording import listing
from jaxtask.report._label_plots import against_hardness, hardness_bars, heat_maps, ranking_bars
from jaxtask.report.document import Block, Report, Section, Table
from jaxtask.studies.labels import Hardness, Transferability

__all__ = ["hardness_report", "transferability_report"]

_MOST_SENTENCES = 3
_FIGURES = {
    "conditional_entropy": "H(Y|Z)",
    "hardness": "H(Y)",
    "mutual_information": "I",
    "majority_error": "major. error",
    "rows": "n",
    "heldout_entropy": "held out",
    "shuffled_entropy": "by chance",
}
_LEGEND = (
    "Gain is the share of H(Y) that the source removes on held-out rows; ? marks one that may be chance. "
    "I is H(Y) - H(Y|Z), in nats. By chance is H(Y|Z) with shuffled labels."
)


def hardness_report(result: Hardness, *, top: int = defaults.TOP_LABELS) -> Report:
    """The hardest ``top`` tasks and the easiest few."""
    tasks = result.tasks
    hardest, easiest = tasks.iloc[0], tasks.iloc[-1]
    summary = f"'{hardest.task}' has a hardness of {hardest.hardness:.3f} nats."
    if len(tasks) > 1:
        summary = (
            f"Of {len(tasks):,} tasks, '{hardest.task}' is the hardest and '{easiest.task}' the easiest."
        )
    columns = {name: name for name in ("task", "hardness", "classes", "majority_error", "rows")}
    caption = (
        "Hardness is the entropy H(Y) of the labels, in nats; an even yes/no task has 0.693. "
        "A model has to beat the majority error."
    )
    table = Table(tasks, "hardness", columns, head=top, tail=3, bar="hardness", caption=caption)
    section = Section("Which tasks are hard?", [summary, table, hardness_bars(tasks)])
    return Report("hardness", f"Hardness of {result.name}", tasks, [section], result.notes)


def transferability_report(result: Transferability, *, top: int = defaults.TOP_LABELS) -> Report:
    """The best sources of one target, the best targets of one source, or the best of all pairs."""
    pairs = result.pairs
    blocks: list[Block] = [*_verdicts(result, top)]
    if pairs.target.nunique() == 1 or pairs.source.nunique() == 1:
        varying = "source" if pairs.target.nunique() == 1 else "target"
        first = pairs.iloc[0]
        title = (
            f"What transfers to {first.target}?" if varying == "source" else f"What does {first.source} help?"
        )
        columns = {varying: varying, "gain": "gain", **_FIGURES}
        blocks += [Table(_view(pairs), None, columns, top, caption=_LEGEND), ranking_bars(pairs, varying)]
        sections = [Section(title, blocks)]
    else:
        columns = {"pair": "source -> target", "gain": "gain", **_FIGURES}
        caption = f"Each target with its best source. {_LEGEND}"
        best = pairs.drop_duplicates("target")
        wins = best.source[best.supported].value_counts()
        if len(wins) and wins.iloc[0] > max(len(best) / 3, 3):
            leader = wins.index[0]
            blocks.append(
                f"{leader} is the best source for {wins.iloc[0]:,} of {len(best):,} targets. Apart from it:"
            )
            best = pairs[pairs.source != leader].drop_duplicates("target")
        if best.supported.any():
            helped = pairs.target[pairs.supported]
            alone, best = best.target[~best.target.isin(helped)], best[best.target.isin(helped)]
            caption += f" No source clearly helps {listing(alone)}." if len(alone) else ""
        blocks.append(Table(_view(best), None, columns, top, caption=caption))
        sections = [
            Section("What transfers to what?", blocks),
            Section(
                "Which source helps the most tasks?", [_sources(pairs, min(top, 5))], pairs.supported.any()
            ),
            Section("The map", heat_maps(pairs), terminal=False),
            Section("Low entropy is not always transfer", [against_hardness(pairs)], terminal=False),
        ]
    tables = [Table(pairs, "transferability", bar="explained")]
    if len(result.comparisons):
        tables.append(Table(result.comparisons, "transferability-comparisons"))
    sections.append(Section("All pairs", tables, terminal=False))
    return Report("transferability", f"Transferability in {result.name}", pairs, sections, result.notes)


def _view(pairs: pd.DataFrame) -> pd.DataFrame:
    gains = zip(pairs.explained, pairs.supported, strict=True)
    gain = ["-" if pd.isna(share) else f"{share:.0%}{'' if sure else '?'}" for share, sure in gains]
    return pairs.round(3).assign(pair=pairs.source + " -> " + pairs.target, gain=gain)


def _verdicts(result: Transferability, top: int) -> Iterator[Block]:
    pairs = result.pairs
    if not pairs.supported.any():
        yield "The data cannot support a ranking: no source tells clearly more than chance would."
        return
    if result.comparisons.empty:
        yield f"In {pairs.supported.sum():,} of {len(pairs):,} pairs the source tells more than chance would."
    if len(result.comparisons) > _MOST_SENTENCES:
        columns = {name: name for name in ("target", "best", "next", "low", "high")} | {
            "decided": "clearly better"
        }
        caption = "Low and high bound the difference of the two sources' held-out H(Y|Z): a 95% interval."
        yield Table(result.comparisons.round(3), None, columns, top, caption=caption)
        return
    for found in result.comparisons.itertuples():
        interval = f"95% interval {found.low:z.3f} to {found.high:z.3f}"
        gap = f"held-out H(Y|Z) differs by {found.difference:z.3f}, {interval}"
        if found.decided:
            yield f"For {found.target}, {found.best} is clearly a better source than {found.next}: {gap}."
        else:
            yield f"For {found.target}, the data cannot rank {found.best} above {found.next}: {gap}."


def _sources(pairs: pd.DataFrame, top: int) -> Table:
    gains = pairs.explained.where(pairs.supported, 0).groupby(pairs.source, sort=False)
    best = pairs[pairs.supported].drop_duplicates("target").source.value_counts()
    table = pd.DataFrame(
        {"mean_gain": gains.mean(), "targets_helped": gains.agg(lambda own: (own > 0).sum())}
    )
    table = table.astype({"targets_helped": int}).assign(best_for=best.reindex(table.index, fill_value=0))
    table = table.sort_values("mean_gain", ascending=False, kind="stable").reset_index()
    caption = "A source of many classes tells more, but is also harder to learn: see its hardness."
    head = min(top, int((table.targets_helped > 0).sum()))
    return Table(table, "transferability-sources", head=head, bar="mean_gain", caption=caption)
