from pathlib import Path

SCRIPTS = Path(__file__).parents[2] / "experiments"


def rows(text):
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines()[2:]]


def test_estimator_table_has_the_true_entropies(script):
    assert [row[3] for row in rows(script("estimators", "--toy"))] == ["2.303", "1.677", "0.000"]
