"""The reports of hardness and transferability."""

from collections.abc import Iterator

import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.wording import listing
from jaxtask.report.document import Block, Report, Section, Table
from jaxtask.report.studies._label_plots import (
    against_hardness,
    as_gain,
    hardness_bars,
    heat_maps,
    ranking_bars,
)
from jaxtask.studies.labels import LEAST_GAIN, Hardness, Transferability

_MOST_SENTENCES = 3
_MOST_SECTIONS = 12
_FIGURES = {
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
    hardest, easiest = tasks.iloc[0], tasks.iloc[-1]
    summary = f"'{hardest.task}' has a hardness of {hardest.hardness:.3f} nats."
    if len(tasks) > 1:
        summary = (
            f"Of {len(tasks):,} tasks, '{hardest.task}' is the hardest and '{easiest.task}' the easiest."
        )
    columns = {name: name for name in ("task", "hardness", "classes", "majority_error", "rows")}
    caption = (
        "Hardness is the entropy H(Y) of the labels, in nats; a balanced yes/no task has 0.693. "
        "Majority error is the error of always predicting the commonest class, which a model has to beat."
    )
    table = Table(tasks, "hardness", columns, head=top, tail=3, bar="hardness", caption=caption)
    section = Section("Which tasks are hard?", [summary, table, hardness_bars(tasks)])
    return Report("hardness", f"Hardness of {result.name}", tasks, [section], result.notes)


def transferability_report(result: Transferability, *, top: int = defaults.TOP_LABELS) -> Report:
    """The best sources of each named target, the best targets of one source, or the best of all pairs."""
    pairs, targets = result.pairs, result.pairs.target.unique()
    if pairs.source.nunique() == 1 < len(targets):
        blocks = [*_verdicts(pairs, result.comparisons, top), *_ranking(pairs, "target", "", top)]
        sections = [Section(f"What does {pairs.source[0]} transfer to?", blocks)]
    elif len(targets) == 1 or (len(result.comparisons) and len(targets) <= _MOST_SECTIONS):
        sections = []
        for number, (target, own) in enumerate(pairs.groupby("target", sort=False), 1):
            verdicts = _verdicts(own, result.comparisons[result.comparisons.target == target], top)
            ranking = _ranking(own, "source", f"-{number}" if number > 1 else "", top)
            sections.append(Section(f"What transfers to {target}?", [*verdicts, *ranking]))
    else:
        sections = [
            Section(
                "What transfers to what?", [*_verdicts(pairs, result.comparisons, top), *_best(pairs, top)]
            ),
            Section("Which source helps the most tasks?", _sources(pairs, min(top, 5)), pairs.clear.any()),
            Section("Map of all gains", heat_maps(pairs), terminal=False),
            Section("Low H(Y|Z) may only mean an easy target", [against_hardness(pairs)], terminal=False),
        ]
    tables = [Table(pairs, "transferability", bar="explained", headings=_HEADINGS)]
    if len(sections) > 1 and not sections[-1].terminal:
        tables.append(Table(_helpfulness(pairs), "transferability-sources", headings=_HEADINGS))
    if len(result.comparisons):
        tables.append(Table(result.comparisons, "transferability-comparisons", level=95))
    sections.append(Section("All pairs", tables, terminal=False))
    return Report("transferability", f"Transferability in {result.name}", pairs, sections, result.notes)


def _ranking(pairs: pd.DataFrame, varying: str, suffix: str, top: int) -> list[Block]:
    columns = {varying: varying, "gain": "gain", **_FIGURES}
    return [Table(_view(pairs), None, columns, top, caption=_LEGEND), ranking_bars(pairs, varying, suffix)]


def _best(pairs: pd.DataFrame, top: int) -> Iterator[Block]:
    """Each target's best source and, if one source wins most, the best of the others too."""
    columns, best = {"pair": "source -> target", "gain": "gain", **_FIGURES}, pairs.drop_duplicates("target")
    helped, caption = (
        best.target.isin(pairs.target[pairs.clear]),
        f"Each target with its best source. {_LEGEND}",
    )
    if helped.any() and not helped.all():
        best, caption = best[helped], f"{caption} No source clearly helps {listing(best.target[~helped])}."
    yield Table(_view(best), None, columns, top, caption=caption)
    wins = best.source[best.clear].value_counts()
    if len(wins) and wins.iloc[0] > max(len(helped) / 3, 3):
        others = pairs[pairs.clear & (pairs.source != wins.index[0])].drop_duplicates("target")
        leads = f"{wins.index[0]} is the best source for {wins.iloc[0]:,} of {len(helped):,} targets."
        if others.empty:
            yield leads
        else:
            yield f"{leads} Without it, the best sources are:"
            yield Table(_view(others), None, columns, top)


def _view(pairs: pd.DataFrame) -> pd.DataFrame:
    gains = zip(pairs.explained, pairs.supported, strict=True)
    gain = ["-" if pd.isna(share) else as_gain(share, sure) for share, sure in gains]
    return pairs.round(3).assign(pair=pairs.source + " -> " + pairs.target, gain=gain)


def _verdicts(pairs: pd.DataFrame, comparisons: pd.DataFrame, top: int) -> Iterator[Block]:
    if not pairs.supported.any():
        yield "The data cannot support a ranking: no source does clearly better than chance."
        return
    if not pairs.clear.any():
        yield f"No source gains even {LEAST_GAIN:.0%}: some beat chance, but by too little to matter."
        return
    if comparisons.empty:
        slight = (pairs.supported & ~pairs.clear).sum()
        rest = f" In {slight:,} more, the gain beats chance but is under {LEAST_GAIN:.0%}." if slight else ""
        yield f"In {pairs.clear.sum():,} of {len(pairs):,} pairs the source gives a clear gain.{rest}"
        return
    best = pairs.drop_duplicates("target").set_index("target").loc[comparisons.target]
    leads = -comparisons[["difference", "high", "low"]].to_numpy() / best.hardness.to_numpy()[:, None]
    leads = leads.clip(-1, 1)
    view = comparisons.assign(
        gain=[as_gain(share, sure) for share, sure in zip(best.explained, best.supported, strict=True)],
        lead=[f"{lead:z.1%}" for lead in leads[:, 0]],
        interval=[f"{low:z.1%} to {high:z.1%}" for _, low, high in leads],
        clearly=comparisons.decided & best.clear.to_numpy() & (leads[:, 0] >= LEAST_GAIN),
    )
    if len(view) > _MOST_SENTENCES:
        columns = {name: name for name in ("target", "best", "gain", "next", "lead")}
        columns |= {"interval": "95% interval", "clearly": "clear"}
        caption = "The lead is the best source's gain minus the next best source's."
        yield Table(view, None, columns, top, caption=caption)
        return
    for found in view.itertuples():
        figures = f"it gains {found.gain}, and leads by {found.lead} (95% interval {found.interval})"
        if found.clearly:
            yield f"For {found.target}, {found.best} is clearly a better source than {found.next}: {figures}."
        elif found.decided:
            yield f"For {found.target}, {found.best} beats {found.next} by too little to matter: {figures}."
        else:
            yield f"For {found.target}, the data cannot rank {found.best} above {found.next}: {figures}."


def _helpfulness(pairs: pd.DataFrame) -> pd.DataFrame:
    gains = pairs.explained.where(pairs.supported, 0).groupby(pairs.source, sort=False)
    best = pairs[pairs.supported].drop_duplicates("target").source.value_counts()
    table = pd.DataFrame(
        {"mean_gain": gains.mean(), "targets_helped": gains.agg(lambda own: (own > 0).sum())}
    )
    table = table.astype({"targets_helped": int}).assign(
        best_for=best.reindex(table.index, fill_value=0),
        clearly_helped=pairs.clear.groupby(pairs.source).sum(),
    )
    return table.sort_values("mean_gain", ascending=False, kind="stable").reset_index()


def _sources(pairs: pd.DataFrame, top: int) -> list[Block]:
    table = _helpfulness(pairs)
    view = table.assign(gain=table.mean_gain.map(as_gain))[table.clearly_helped > 0]
    columns = {
        "source": "source",
        "gain": "mean gain",
        "clearly_helped": "targets clearly helped",
        "best_for": "times best",
    }
    caption = "A source with many classes tells more, but is also harder to learn: see jaxtask hardness."
    return [
        Table(view, None, columns, top, caption=caption)
        if len(view)
        else "No source clearly helps any target."
    ]
