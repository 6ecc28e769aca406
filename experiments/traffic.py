"""Do promises hold on real traffic? Checks calibration samples, changed class shares and rare classes.

DATA has hint3/BOT_train.csv and BOT_test.csv, hate/ from TweetEval, banking_data/, and trashnet/ with a
folder for each class. The design was settled on the first chatbot and on generated data.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import command_line, log, show
from pilots import ENCODER, banking, features_of, kept
from trust import BOTS

import jaxtask
from jaxtask.data import ImageArrays, load, load_images
from jaxtask.runs import extract_features

SAMPLE, TARGET, TWEETS, MOST_SINGLES, BATCHES = 200, 0.9, 3000, 100, 10


def chatbot(root, bot):
    """The texts and labels of the written examples and of the real queries, and a function to embed them."""
    train, test = (pd.read_csv(root / "hint3" / f"{bot}_{split}.csv") for split in ("train", "test"))
    texts = [*train.sentence, *test.sentence]
    features = dict(zip(texts, kept(root, bot, lambda: features_of(texts)), strict=True))
    parts = [(rows.sentence.to_numpy(object), rows.label.to_numpy(str)) for rows in (train, test)]
    return *parts, {"model": lambda texts: np.array([*map(features.get, texts)]), "freeze": True}


def hate(root):
    def lines(kind):
        files = (root / "hate" / f"{split}_{kind}.txt" for split in ("train", "test"))
        return [line for file in files for line in file.read_text("utf-8").split("\n")[:-1][:TWEETS]]

    features, labels = kept(root, "hate", lambda: features_of(lines("text"))), np.array(lines("labels"))
    labels = np.where(labels == "1", "hate", "other")
    return (features[:TWEETS], labels[:TWEETS]), (features[TWEETS:], labels[TWEETS:])


def trashnet(root, size=None):
    """With a ``size``, the photographs are first shrunk to it."""
    data = load(root / "trashnet")

    def embed():
        seen = replace(data, images=ImageArrays(load_images(data, size=size).pixels)) if size else data
        return extract_features(seen, ENCODER, image_size=98).values

    return kept(root, f"TrashNet{size or ''}", embed), np.array(data.class_names)[data.classes]


def intents(root):
    texts, labels = zip(*banking(root)[1], strict=True)
    return kept(root, "Banking77 test", lambda: features_of(texts)), np.array(labels)


def trained(features, labels, **options):
    with TemporaryDirectory() as folder:
        return jaxtask.train(features, labels, out=Path(folder, "run"), **options)


def plainly_accepted(run, rows, accuracy):
    """What one threshold would accept, if the classes played no part and a shift were ignored."""
    answers = run.classifier.trust.answers
    threshold = replace(answers, labels=np.full_like(answers.labels, -1)).promise(accuracy).confidence
    return ((rows.confidence >= threshold) & ~rows.unknown).to_numpy(bool)


def mean_of(values):
    return values.mean() if len(values) else np.nan


def sources(root, rng):
    """Each source's name, and a function that draws its pilot, its real inputs and the options of train."""
    for bot in BOTS:
        yield bot, lambda bot=bot: chatbot(root, bot)
    (tweets, given), later = hate(root)
    yield "hate", lambda: ((tweets[:1000], given[:1000]), later, {})
    (sharp, labels), (blurred, _) = trashnet(root), trashnet(root, 48)

    def photographs():
        """The pilot has 40 sharp photographs of each class but one. The real inputs are blurred."""
        names = sorted({*labels} - {"trash"})
        pilot = np.concatenate([rng.choice(np.flatnonzero(labels == x), 40, replace=False) for x in names])
        return (sharp[pilot], labels[pilot]), (np.delete(blurred, pilot, 0), np.delete(labels, pilot)), {}

    yield "TrashNet", photographs


def sample(root, rng, arguments):
    """A pilot and a sample of real inputs. The other real inputs come one at a time, and as a batch."""
    for name, draw in sources(root, rng):
        for _ in range(arguments.draws if name in (arguments.only or [name]) else 0):
            pilot, (features, labels), options = draw()
            drawn, new = np.split(rng.permutation(len(labels)), [SAMPLE])
            run = trained(*pilot, calibration=(features[drawn], labels[drawn]), **options)
            singles = [jaxtask.predict(run, features[[row]], accuracy=TARGET) for row in new[:MOST_SINGLES]]
            batch = jaxtask.predict(run, features[new], accuracy=TARGET)
            right = batch.rows.label.to_numpy() == labels[new]
            line = {"data": name, "true": right.mean(), "bias": run.heads["class"].accuracy - right.mean()}
            line["bias_of_expected"] = batch.summary.expected_accuracy[0] - right.mean()
            for way, results in {"batch": [batch], "single": singles}.items():
                accepted = np.concatenate([each.rows.accepted for each in results])
                reached = mean_of(right[: len(accepted)][accepted])
                line |= {
                    f"{way}_made": accepted.any(),
                    f"{way}_share": accepted.mean(),
                    f"{way}_right": reached,
                }
                line[f"{way}_kept"] = float(reached >= TARGET) if accepted.any() else np.nan
                line[f"{way}_alarm"] = any(each.summary.shifted[0] for each in results)
            yield line


def unsampled(root, rng, arguments):
    """How often batches of real queries are found to have shifted from the pilot, by their size."""
    for bot in arguments.only or BOTS:
        pilot, (features, labels), options = chatbot(root, bot)
        run = trained(*pilot, **options)
        for scope, rows in {
            "all": np.arange(len(labels)),
            "known": np.flatnonzero(np.isin(labels, pilot[1])),
        }.items():
            for size in np.repeat([20, 50, 100], arguments.draws):
                result = jaxtask.predict(run, features[rng.choice(rows, size, replace=False)])
                yield {"data": f"{bot}, {scope}, {size}", "warned": result.summary.shifted[0]}


def with_share(rng, labels, among, name, share, size, *, replace):
    """Rows of which this ``share`` are of the class ``name``."""
    count, inside = round(share * size), labels[among] == name
    parts = rng.choice(among[inside], count, replace), rng.choice(among[~inside], size - count, replace)
    return rng.permutation(np.concatenate(parts))


def unbalanced(root, rng, draws, share, size):
    """Pilots in which one class has this share: the data's name, the run, that class, and the other rows."""
    photographs = trashnet(root)
    for name, (features, given) in {
        "hate": hate(root)[0],
        "TrashNet": photographs,
        "TrashNet, two": photographs,
    }.items():
        for draw in range(draws):
            rare = "hate" if name == "hate" else sorted({*given} - {"trash"})[draw % 5]
            labels, rows = (
                np.where((given == rare) | (name == "TrashNet"), given, "other"),
                np.arange(len(given)),
            )
            pilot = with_share(rng, labels, rows, rare, share, size, replace=False)
            yield (
                name,
                trained(features[pilot], labels[pilot]),
                rare,
                features,
                labels,
                np.delete(rows, pilot),
            )


def shares(root, rng, arguments):
    """A class has a tenth of the pilot, and three tenths of each batch."""
    for name, run, rare, features, labels, rest in unbalanced(root, rng, arguments.draws, 0.1, 1000):
        for size in (100, 500, 2000):
            for accuracy in (0.9, 0.95) * (BATCHES if size == 100 else 1):
                new = with_share(rng, labels, rest, rare, 0.3, size, replace=size > 500)
                rows = jaxtask.predict(run, features[new], accuracy=accuracy).rows
                right, plain = rows.label.to_numpy() == labels[new], plainly_accepted(run, rows, accuracy)
                yield {
                    "data": f"{name}, {accuracy}, {size}",
                    **{"made": rows.accepted.any(), "share": rows.accepted.mean()},
                    **{"right": mean_of(right[rows.accepted]), "plain_right": mean_of(right[plain])},
                }


def rare(root, rng, arguments):
    """A class has 2% of the rows. Its recall is measured on all its other rows."""
    for name, run, rare, features, labels, rest in unbalanced(root, rng, arguments.draws, 0.02, 1500):
        new = with_share(rng, labels, rest, rare, 0.02, 3000, replace=True)
        rows = jaxtask.predict(run, features[new], accuracy=0.95).rows
        hidden, own = (rows.label != rare).to_numpy(), labels[new] == rare
        line = {"data": name, "share": rows.accepted.mean(), "hidden": (rows.accepted & hidden)[own].mean()}
        line["plain_hidden"] = (plainly_accepted(run, rows, 0.95) & hidden)[own].mean()
        for recall in (0.8, 0.9):
            usual, positives = (
                jaxtask.predict(run, features[some], recall={rare: recall}).rows.flagged.mean()
                for some in (new, rest[labels[rest] == rare])
            )
            line |= {
                f"flagged_{recall}": usual,
                f"recall_{recall}": positives,
                f"kept_{recall}": positives >= recall,
            }
        yield line


def balanced(root, rng, arguments):
    """Pilots and batches from one pool, in which no class is rare."""
    photographs, kinds = trashnet(root)
    pools = {"Banking77": intents(root), "TrashNet": (photographs[kinds != "trash"], kinds[kinds != "trash"])}
    for name, (features, labels) in (pools | {"hate": hate(root)[0]}).items():
        for draw in range(arguments.draws):
            pilot, new = np.split(rng.permutation(len(labels)), [(400, 1000)[draw // 2 % 2]])
            run, accuracy = trained(features[pilot], labels[pilot]), (0.9, 0.95)[draw % 2]
            rows = jaxtask.predict(run, features[new], accuracy=accuracy).rows
            plain = plainly_accepted(run, rows, accuracy).mean()
            yield {"data": f"{name}, {len(pilot)}", "share": rows.accepted.mean(), "plain_share": plain}


if __name__ == "__main__":
    checks = {check.__name__: check for check in (sample, unsampled, shares, rare, balanced)}
    parser = command_line(__doc__, "all the data")
    parser.add_argument("check", choices=checks)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--only", nargs="+", help="the sources of sample or unsampled")
    arguments = parser.parse_args()
    log.setLevel("ERROR")
    trials = pd.DataFrame(checks[arguments.check](Path(arguments.data), np.random.default_rng(0), arguments))
    show(trials.set_index("data").astype(float).groupby("data", sort=False).mean().reset_index())
