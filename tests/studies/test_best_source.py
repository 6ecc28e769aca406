import base64
import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.svm import LinearSVC

import jaxtask
from jaxtask import InputError
from jaxtask.data import Dataset
from jaxtask.runs import open_run
from jaxtask.studies.transfer import TransferSettings, measure_transfer
from jaxtask.studies.transfer._best import best_source
from tests.released.cases import FIXTURES
from tests.released.stored import DATA, TRANSFER

SETTINGS = TransferSettings(TRANSFER, ["down", "fine"], ["third"], "sklearn", seeds=2)


def errors_of(network):
    """By scikit-learn, for each test row."""
    run, labels = open_run(network, DATA), DATA.labels[:, DATA.task_index("third")]
    train, test = DATA.rows("train"), DATA.rows("test")
    return (
        LinearSVC(random_state=0).fit(run.features(train), labels[train]).predict(run.features(test))
        != labels[test]
    )


def test_seeds_are_added_averaged_and_set_beside_the_untrained_network(tmp_path):
    measure_transfer(DATA, replace(SETTINGS, seeds=1), tmp_path)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.json")}
    result = measure_transfer(DATA, SETTINGS, tmp_path)
    assert {path: path.stat().st_mtime_ns for path in written} == written

    def accuracy(pattern):
        networks = [next(folder.glob(pattern)) for folder in (tmp_path, tmp_path / "seed-1")]
        assert [open_run(network, DATA).settings.seed for network in networks] == [0, 1]
        return 1 - np.mean([*map(errors_of, networks)])

    found, best = {x: accuracy(f"networks/{x}-*") for x in SETTINGS.sources}, result.best.iloc[0]
    assert (1 - result.pairs.test_error).tolist() == pytest.approx([*found.values()])
    assert best.accuracy == pytest.approx(max(found.values())) == found[best.source]
    assert best.untrained == pytest.approx(accuracy("untrained/down-*"))
    assert best.lead_low < best.lead == pytest.approx(best.accuracy - best.untrained)
    assert str(result).index("best source for each target") < str(result).index("Across targets")

    def kernel(run):
        return next(x for x in jax.tree.leaves(run.variables["params"]["backbone"]) if x.ndim == 4)

    other = measure_transfer(DATA, replace(SETTINGS, sources=["fine"], seeds=1), tmp_path / "other")
    assert other.best.ties.item() == 0
    first, second = (next(f.glob("untrained/*/")) for f in (tmp_path, tmp_path / "other"))
    np.testing.assert_allclose(*(kernel(open_run(f, DATA)) for f in (first, second)), atol=1e-9)


def test_a_first_release_s_folder_gains_seeds_and_keeps_its_results(tmp_path):
    folder = shutil.copytree(FIXTURES / "transfer-v1", tmp_path / "transfer")
    best = measure_transfer(DATA, replace(SETTINGS, seeds=1), folder).best.iloc[0]
    assert (best.source, best.accuracy) == ("fine", pytest.approx(23 / 27)) and best.low < 0.7
    stored = {path: path.read_bytes() for path in folder.glob("results/*")}
    more = measure_transfer(DATA, SETTINGS, folder)
    assert more.seeds == 2 and more.best.lead_low.notna().all()
    assert {path: path.read_bytes() for path in stored} == stored


def test_max_rows_and_a_schedule_reach_the_networks_and_cannot_change(tmp_path):
    options = {"source": "down", "image_size": 16, "steps": 4, "batch_size": 4, "augmentation": "none"}
    options["svm"] = "sklearn"
    result = jaxtask.transfer(DATA, max_rows=48, schedule="cosine", out=tmp_path, **options)
    assert result.pairs[["train_rows", "test_rows"]].max().tolist() == pytest.approx([30, 18], abs=2)
    (record,) = tmp_path.glob("networks/*/run.json")
    assert json.loads(record.read_text())["fixed"]["settings"]["schedule"] == "cosine"
    with pytest.raises(InputError, match="max_rows was 48 and is now 40"):
        jaxtask.transfer(DATA, max_rows=40, schedule="cosine", out=tmp_path, **options)


def chosen(rng, accuracies, rows, seeds, of_seeds=0.0, group=1):
    """The best of sources with these true accuracies. The last is the untrained network."""
    groups, test = np.arange(rows) // group, {"test": np.arange(rows)}
    data = Dataset("toy", ("y",), np.zeros((rows, 1), int), (("a",),), splits=test, groups=groups)

    def results(accuracy):
        luck = rng.random(rows)[groups]
        for _ in range(seeds):
            wrong = luck > accuracy + of_seeds * rng.normal()
            bits = base64.b64encode(np.packbits(wrong).tobytes())
            yield {"targets": {"y": {"test_error": wrong.mean(), "wrong": bits}}}

    *sources, untrained = ([*results(accuracy)] for accuracy in accuracies)
    return best_source(data, "y", {str(n): each for n, each in enumerate(sources)}, untrained)


@pytest.mark.parametrize(
    ("accuracy", "case"),
    [
        (0.8, {"rows": 400, "seeds": 1}),
        (0.98, {"rows": 200, "seeds": 1}),
        (0.8, {"rows": 600, "seeds": 1, "group": 10}),
        (0.7, {"rows": 3000, "seeds": 2, "of_seeds": 0.05}),
    ],
)
def test_the_luckiest_of_equal_sources_is_not_believed(accuracy, case):
    rng = np.random.default_rng(0)
    rows = [chosen(rng, [accuracy] * 11, **case) for _ in range(60)]
    for missed in (
        sum(not row["low"] <= accuracy <= row["high"] for row in rows),
        sum(row["lead_low"] > 0 for row in rows),
    ):
        assert stats.binomtest(missed, 60, 0.05, alternative="greater").pvalue > 0.05


def test_a_real_lead_is_found_and_an_equal_source_is_a_tie():
    row = chosen(np.random.default_rng(0), [0.9, 0.9, 0.8, 0.8, 0.8], 3000, 2, of_seeds=0.005)
    assert {row["source"], row["tied"]} == {"0", "1"} and 0.04 < row["lead_low"] < 0.1 < row["lead_high"]
