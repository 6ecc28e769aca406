import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

from jaxtask.data import load
from tests import transferred
from tests.data import layouts

SCRIPTS = Path(__file__).parents[2] / "experiments" / "tran2019"
TOY = ["--backbone", "conv4", "--image-size", 16, "--steps", 2]
CELEBA = ["Male", "Goatee", "No_Beard"]


def table(text):
    return pd.read_csv(io.StringIO(text), index_col=0)


@pytest.fixture(scope="module")
def celeba(tmp_path_factory):
    return layouts.write_celeba(
        tmp_path_factory.mktemp("data"), per_identity=12, attributes=CELEBA, images=True
    )


def test_celeba_tables_count_all_rows_and_stand_beside_the_papers(script, celeba):
    dataset = load(celeba)
    male = dataset.labels[:, dataset.task_index("Male")]
    hardness, given = table(script("hardness", celeba)), table(script("identity_entropy", celeba))
    assert hardness.hardness["Male"] == pytest.approx(entropy(np.bincount(male)), abs=1e-4)
    expected = entropy(np.bincount(male)) - mutual_info_score(dataset.classes, male)
    assert given.conditional_entropy["Male"] == pytest.approx(expected, abs=1e-4)
    assert (hardness.paper["Male"], given.paper["Male"]) == (0.679, 0.017)


@pytest.mark.parametrize(("folder", "published"), [("Animals_with_Attributes2", 85), ("CUB_200_2011", 7)])
def test_real_hardness_is_the_papers(script, real_data, folder, published):
    found = table(script("hardness", real_data / folder)).dropna()
    assert len(found) == published
    assert (found.hardness - found.paper).abs().max() < 0.00056  # Theirs has three decimals, and ours four.


def test_table_1_merges_attributes(script, celeba, tmp_path):
    merges = ["--merge", "Goatee,!No_Beard", "--merge", "Male,Goatee"]
    found = table(script("multiclass", celeba, "--out", tmp_path, *TOY, *merges)).loc["Goatee,!No_Beard"]
    dataset = load(celeba)
    _, goatee, no_beard = dataset.labels[:, :3].T == 1
    counts = [(goatee & ~no_beard).sum(), (~goatee & ~no_beard).sum(), (~goatee & no_beard).sum()]
    assert found.hardness == pytest.approx(entropy(counts), abs=1e-4)
    assert found.paper_hardness == 0.557
    merged = np.select([goatee & no_beard, goatee, ~no_beard], [-1, 0, 1], 2)
    data = replace(
        dataset, tasks=(*dataset.tasks, found.name), labels=np.column_stack([dataset.labels, merged])
    )
    splits = {"train": data.splits["val"], "test": data.splits["test"]}
    data = replace(data, splits=splits).subset(np.concatenate(list(splits.values())))
    assert found.dedicated_accuracy == pytest.approx(
        transferred.accuracy(tmp_path, found.name, data=data), abs=1e-4
    )


def test_table_2_on_cub_transfers_from_species(script, tmp_path):
    cub = layouts.write_cub(tmp_path, classes=3, per_class=24, attributes=2, images=True)
    found = table(script("identity_transfer", cub, "--out", tmp_path / "run", *TOY))
    assert len(found) == 2 and found.conditional_entropy.is_monotonic_increasing
    run, (target, row) = tmp_path / "run", next(found.iterrows())
    assert [row.dedicated_accuracy, row.transferred_accuracy] == pytest.approx(
        [
            transferred.accuracy(run, target, data=cub),
            transferred.accuracy(run / "classes", "species", target, cub),
        ],
        abs=1e-4,
    )


def test_figures_on_awa2(script, tmp_path):
    awa2 = layouts.write_awa2(tmp_path, attributes=3, images=True)
    assert "trait0" in script("correlations", awa2, "--out", tmp_path / "run", *TOY)
    assert len(pd.read_csv(tmp_path / "run" / "transfer.csv").test_error.dropna()) == 6
    assert {"transfer-test-error.png", "transfer-hardness.png"} <= {
        p.name for p in (tmp_path / "run").iterdir()
    }
