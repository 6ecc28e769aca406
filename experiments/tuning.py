"""How accurate is fine-tuning on text, beside SetFit, and does estimate --tune foresee it?

    python experiments/tuning.py DATA train|plain|setfit|step|estimate SET:ROWS... --out FILE [--draws N]

A case is such as Emotion:2000 or TREC:8/class; see tuning_data.py for DATA. Each result is appended to FILE,
so the same command resumes. Times are the processor's, with compiling: use one core (taskset -c 0).

train: the accuracy of jaxtask train, fine-tuned and frozen.
plain: that of fine-tuning by cross-entropy alone, without the contrastive loss.
setfit: that of SetFit with the same encoder, with its paper's 20 pairs of each kind for each row.
step: the time of a training step, beside transformers. Use every core for this one.
estimate: estimate --tune on the rows as a pilot, beside the accuracy of the kept models on other rows.
"""

import argparse
import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import show
from tuning_data import draw, with_test_split

import jaxtask
from jaxtask._core.defaults import TEXT_ENCODER
from jaxtask.methods import supervised
from jaxtask.settings.training import tuning_steps


def trained(learned, scored, folder, **options):
    began = time.process_time()
    run = jaxtask.train(with_test_split(learned, scored), out=folder, **options)
    return jaxtask.evaluate(run).summary.accuracy[0], time.process_time() - began


def by_train(learned, scored, seed, folder, **options):
    accuracy, seconds = trained(learned, scored, folder / "tuned", seed=seed, **options)
    frozen = trained(learned, scored, folder / "frozen", freeze=True, **options)[0]
    return {"accuracy": accuracy, "seconds": seconds, "frozen": frozen}


def by_plain(learned, scored, seed, folder):
    with patch(
        "jaxtask.runs.network.contrastive", lambda backbone, count: supervised(backbone, classes=count)
    ):
        accuracy, seconds = trained(learned, scored, folder, seed=seed)
    return {"accuracy": accuracy, "seconds": seconds}


def by_setfit(learned, scored, seed, folder):
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    began, names = time.process_time(), np.unique(learned.label)
    model = SetFitModel.from_pretrained(TEXT_ENCODER)
    quiet = {
        "output_dir": str(folder),
        "save_strategy": "no",
        "report_to": "none",
        "show_progress_bar": False,
    }
    data = Dataset.from_dict({"text": [*learned.text], "label": np.searchsorted(names, learned.label)})
    Trainer(model, TrainingArguments(num_iterations=20, seed=seed, **quiet), data).train()
    right = names[np.asarray(model.predict([*scored.text]))] == scored.label.to_numpy()
    return {"accuracy": right.mean(), "seconds": time.process_time() - began}


def by_step(learned, scored, seed, folder):
    """The wall time of a warm step. The peer pads each batch to its longest text, and has no dropout."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    run = jaxtask.train(with_test_split(learned, scored), steps=100, seed=seed, out=folder)
    model, tokenizer = (
        AutoModel.from_pretrained(TEXT_ENCODER).eval(),
        AutoTokenizer.from_pretrained(TEXT_ENCODER),
    )
    model.embeddings.requires_grad_(False)
    names, codes = np.unique(learned.label, return_inverse=True)
    head, seconds = torch.nn.Linear(model.config.hidden_size, len(names)), []
    optimiser = torch.optim.AdamW([*model.encoder.parameters(), *head.parameters()], 1e-4, fused=True)
    for rows in np.random.default_rng(seed).integers(len(learned), size=(55, 16)):
        tokens = tokenizer([*learned.text.iloc[rows]], padding=True, truncation=True, return_tensors="pt")
        began, mask = time.perf_counter(), tokens["attention_mask"][..., None]
        logits = head((model(**tokens)[0] * mask).sum(1) / mask.sum(1))
        torch.nn.functional.cross_entropy(logits, torch.tensor(codes[rows])).backward()
        optimiser.step()
        optimiser.zero_grad()
        seconds.append(time.perf_counter() - began)
    accuracy = jaxtask.evaluate(run).summary.accuracy[0]
    return {"accuracy": accuracy, "step": run.log.seconds[1] / 50, "transformers": np.mean(seconds[5:])}


def by_estimate(learned, scored, seed, folder, **options):
    """The kept models are those of the commands that the estimate gives, on the pilot alone."""
    data = with_test_split(learned, scored)
    pilot, others = (replace(data.subset(data.rows(split)), splits={}) for split in ("train", "test"))
    began = time.process_time()
    row = jaxtask.estimate(pilot, tune=True, seed=seed, **options).tasks.iloc[0]
    found = {"seconds": time.process_time() - began, "estimate": row.accuracy}
    found |= {name: float(row[f"tuned_{name}"]) for name in ("accuracy", "low", "high", "gain")}
    brief = {"steps": tuning_steps(len(learned) - len(learned) // 5), "batch_size": 16} if data.images else {}
    for name, own in (("kept", brief), ("frozen", {"freeze": True})):
        run = jaxtask.train(pilot, out=folder / name, seed=seed + 100, **own, **options)
        found[name] = jaxtask.predict(run, others).summary.accuracy[0]
    return found | {
        "gap": abs(found["accuracy"] - found["kept"]),
        "held": found["low"] <= found["kept"] <= found["high"],
        "advised": found["kept" if found["gain"] > 0 else "frozen"],
    }


STUDIES = {
    "train": by_train,
    "plain": by_plain,
    "setfit": by_setfit,
    "step": by_step,
    "estimate": by_estimate,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--options", type=json.loads, default={}, help="keywords for jaxtask, as JSON")
    arguments = parser.parse_args()
    arguments.out.touch()
    results, key = (
        [*map(json.loads, arguments.out.read_text().splitlines())],
        [arguments.study, arguments.split],
    )
    results = [
        own for own in results if own["key"] == [*key, arguments.options] and own["case"] in arguments.cases
    ]
    for seed in range(arguments.draws):
        for case in arguments.cases:
            if any((own["case"], own["seed"]) == (case, seed) for own in results):
                continue
            with tempfile.TemporaryDirectory() as folder:
                os.environ["JAXTASK_CACHE"] = folder  # So that no time is saved by an earlier case.
                rows = draw(arguments.data, *case.split(":"), seed, arguments.split)
                found = STUDIES[arguments.study](*rows, seed, Path(folder), **arguments.options)
            found = {name: float(value) for name, value in found.items()}
            results.append({"key": [*key, arguments.options], "case": case, "seed": seed, **found})
            with arguments.out.open("a") as file:
                print(json.dumps(results[-1]), file=file)
    groups = pd.DataFrame(results).drop(columns=["key", "seed"]).groupby("case", sort=False)
    show(groups.mean().assign(draws=groups.size(), deviation=groups.accuracy.std()).reset_index())


if __name__ == "__main__":
    main()
