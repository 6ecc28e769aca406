from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import jaxtask
from jaxtask.data import load_class_table
from jaxtask.settings.few_shot import TERMS
from jaxtask.studies import _choices
from jaxtask.studies.forecast import ForecastSettings, forecast
from tests.studies.planted import ATTRIBUTES, SETTINGS, colours, described, run_on, simulated_accuracy

QUICK = ForecastSettings(tasks=30, validation_tasks=30)
NAMED = replace(QUICK, named_tasks=[["c60", "c61", "c62"], ["c70", "c60", "c77"]])


@pytest.fixture(scope="module")
def data():
    return colours()


@pytest.fixture(scope="module")
def run(data):
    return run_on(data)


@pytest.fixture(scope="module")
def result(run):
    return forecast(run, ForecastSettings(tasks=400, validation_tasks=200))


def table_of(rows, columns=ATTRIBUTES):
    return load_class_table(pd.DataFrame.from_dict(rows, "index", columns=columns).reset_index(names="class"))


def test_the_forecast_and_both_intervals_match_a_simulation(data, result):
    truth = simulated_accuracy(data.attributes.values[result.members, :3], episodes=60)
    tasks, mean = result.tasks, pd.Series(truth.mean(1))
    assert (
        np.isin(result.members, data.class_splits["novel"]).all() and tasks.accuracy.is_monotonic_increasing
    )
    assert tasks.accuracy.corr(mean) > 0.93 and abs(tasks.accuracy.mean() - mean.mean()) < 0.025
    assert 0.86 < ((tasks.low.values <= truth.T) & (tasks.high.values >= truth.T)).mean() < 0.95
    assert mean.between(tasks.mean_low, tasks.mean_high).mean() > 0.8
    about = result.summary.iloc[0]
    assert about.overall == pytest.approx(tasks.accuracy.mean())
    assert about.overall_low < mean.mean() < about.overall_high < about.overall_low + 0.06
    assert (tasks.mean_high - tasks.mean_low < 0.6 * (tasks.high - tasks.low)).all()


@pytest.mark.parametrize("new", [6, 40])
def test_the_overall_interval_covers_the_luck_of_both_sets_of_classes(new):
    rng = np.random.default_rng(0)

    def world(classes):
        """Each class is harder or easier by a luck that no term shows."""
        tasks, luck = rng.random((80, classes)).argsort()[:, :3], rng.normal(0, 0.4, classes)
        terms = np.stack([np.ones((80, 3, 3)), rng.normal(size=(80, 3, 3))], -1)
        odds = terms @ [-1.8, -0.5] + luck[tasks][:, :, None] + luck[tasks][:, None]
        return _choices.Choices(tasks, terms, special.softmax(odds * (1 - np.eye(3)), -1)[:, None])

    held = []
    for _ in range(150):
        known, unseen = world(16), world(new)
        weights = _choices.fit_weights(known, np.ones((80, 3), bool))
        mean = _choices.accuracy_of(_choices.confusion_of(unseen.terms, weights)).mean()
        low, high = _choices.interval(mean, _choices.overall_reach(known, weights, new, 0.9))
        held.append(low <= unseen.accuracy.mean() <= high)
    assert 0.85 < np.mean(held) < 0.97


def test_the_map_learns_which_attributes_matter(run):
    table = table_of(
        {
            "dark": [0.2, 0.2, 0.2, 0, 0, 0],
            "dark twin": [0.2, 0.2, 0.2, 1, 1, 1],
            "light": [0.8, 0.8, 0.8, 0, 0, 0],
        }
    )
    found = forecast(run, replace(QUICK, validation_tasks=200), table=table)
    # The twins are a coin's toss, and the third class is always right.
    assert found.tasks.confused_pair.tolist() == ["dark, dark twin"]
    assert found.tasks.accuracy[0] == pytest.approx(2 / 3, abs=0.04)
    assert found.pairs.confusion.tolist() == pytest.approx([0.5, 0, 0], abs=0.05)


def test_attributes_that_say_nothing_are_reported(data):
    noise = described(data, np.random.default_rng(1).random(data.attributes.values.shape))
    found = forecast(run_on(noise), ForecastSettings(tasks=100, validation_tasks=100))
    assert "did not tell hard tasks from easy ones" in found.notes[-1]
    assert found.tasks.accuracy.std() < 0.04


class Guarded:
    def __init__(self, source, forbidden):
        self.source, self.forbidden, self.opened = source, set(forbidden), set()

    def __len__(self):
        return len(self.source)

    def name(self, row):
        return self.source.name(row)

    def read(self, row):
        assert row not in self.forbidden
        self.opened.add(row)
        return self.source.read(row)

    def fingerprint(self):
        return f"guarded {len(self.forbidden)}"


def test_nothing_of_a_novel_class_but_its_attributes_enters(data, run):
    expected = forecast(run, replace(NAMED, terms=TERMS))
    novel, rng = data.class_rows("novel"), np.random.default_rng(0)
    labels, values = data.labels.copy(), data.attributes.values.copy()
    labels[novel] = rng.permutation(labels[novel])
    values[63:70] = rng.random((7, 6))  # novel classes that no task names
    guard = Guarded(data.images, novel)
    changed = replace(described(data, values), labels=labels, images=guard)
    found = forecast(run_on(changed), replace(NAMED, terms=TERMS))
    assert guard.opened == set(range(len(labels))) - set(novel)
    for name in ("tasks", "pairs", "validation", "summary"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(expected, name))


def test_named_base_and_validation_classes_leave_the_fit(data):
    guard = Guarded(data.images, np.flatnonzero(np.isin(data.classes, [0, 30, 60])))
    found = forecast(run_on(replace(data, images=guard)), replace(QUICK, named_tasks=[["c0", "c30", "c60"]]))
    assert found.summary[["base_classes", "validation_classes"]].values.tolist() == [[29, 23]]
    assert "trained on 'c0'" in found.notes[0]


def test_a_table_is_joined_by_attribute_name(data, run):
    rows = {f"c{i}": [*data.attributes.values[i, ::-1], i % 2] for i in (60, 61, 62, 70, 77)}
    found = forecast(run, NAMED, table=table_of(rows, [*ATTRIBUTES[::-1], "extra"]))
    assert found.tasks.accuracy.tolist() == pytest.approx(forecast(run, NAMED).tasks.accuracy.tolist())
    assert "'extra'" in found.notes[0]


def test_tables_in_memory_and_the_command_s_options_give_the_same(data, run):
    table = pd.DataFrame(data.attributes.values, columns=ATTRIBUTES).assign(**{"class": data.class_names})
    options = {"classes": NAMED.named_tasks, "count": 30, "validation_tasks": 30}
    found = jaxtask.forecast(run_on(described(data, None)), attributes=table, table=table[60:], **options)
    pd.testing.assert_frame_equal(found.tasks, forecast(run, NAMED).tasks, atol=1e-6)


def test_a_coarser_table_gets_a_fit_on_attributes_as_coarse(data, run):
    coarse = data.attributes.values[:, :2].round()
    found = forecast(run, NAMED, table=table_of({f"c{i}": coarse[i] for i in range(54, 78)}, ATTRIBUTES[:2]))
    pd.testing.assert_frame_equal(found.tasks, forecast(run_on(described(data, coarse)), NAMED).tasks)
    assert "only yes and no" in found.notes[0] and "2 of 6 attributes" in found.notes[1]


def test_unknown_attributes_are_noted_or_refused(data):
    values = data.attributes.values.copy()
    values[0], values[1, 2], values[60, 0], values[75] = np.nan, np.nan, np.nan, np.nan
    run = run_on(described(data, values))
    found = forecast(run, QUICK)
    assert "Left out 'c75'" in found.notes[0] and "'c60'" in found.notes[1] and 75 not in found.members
    assert found.tasks.accuracy.between(1 / 3, 1).all()
    with pytest.raises(ValueError, match="No attribute of 'c75'"):
        forecast(run, replace(QUICK, named_tasks=[["c74", "c75"]]))


def test_without_validation_classes_other_novel_ones_stand_in():
    run = run_on(colours(base=8, val=0, novel=10, per_class=16))
    found = forecast(run, replace(QUICK, named_tasks=[["c8", "c9", "c10"]]))
    assert "7 other novel classes" in found.notes[0] and found.tasks.low[0] > 0
    halved = forecast(run, QUICK)
    assert "5 other novel classes" in halved.notes[0] and len(np.unique(halved.members)) == 5
    assert halved.members.min() >= 8
    with pytest.raises(ValueError, match=r"no 'val' classes.*--table"):
        forecast(run_on(colours(base=8, val=0, novel=4, per_class=16)), QUICK)


def test_too_few_validation_classes_give_no_narrow_interval():
    found = forecast(run_on(colours(base=8, val=3, novel=4, per_class=16)), replace(QUICK, way=4))
    assert found.tasks.loc[0, ["low", "high", "mean_low", "mean_high"]].tolist() == [0, 1, 0, 1]
    assert 0.25 < found.tasks.accuracy[0] < 1 and "too few" in found.notes[0]


def test_what_cannot_be_forecast_is_refused(data, run):
    cases = [
        (run_on(described(data, None)), QUICK, None, "no attributes.*--attributes"),
        (run_on(described(data, np.ones((78, 2)))), QUICK, None, "do not differ"),
        (run_on(data, replace(SETTINGS, method="supervised")), QUICK, None, "supervised run"),
        (run_on(colours(val=2, per_class=2)), QUICK, None, "There are 30 and 2"),
        (run, replace(QUICK, way=25), None, "from 24 unseen classes"),
        (run, replace(QUICK, way=20, tasks=10**6), None, "Too many pairs"),
        (run, replace(QUICK, named_tasks=[["c60", "C61"]]), None, "Did you mean 'c61'"),
        (run, QUICK, table_of({"a": [0.1], "b": [0.2]}, ["gren"]), "Did you mean 'green'"),
    ]
    for broken, settings, table, message in cases:
        with pytest.raises(ValueError, match=message):
            forecast(broken, settings, table=table)


@pytest.mark.parametrize(
    "wrong",
    [
        {"way": 1},
        {"named_tasks": [["a"]]},
        {"named_tasks": [["a", "a"]]},
        {"terms": ["luck"]},
        {"validation_tasks": 3},
    ],
)
def test_bad_settings_are_refused(wrong):
    with pytest.raises(ValueError, match=r"task|terms"):
        ForecastSettings(**wrong)


@pytest.fixture(scope="module")
def choices():
    rng = np.random.default_rng(0)
    tasks = np.array([rng.permutation(40)[:4] for _ in range(60)])
    terms = np.insert(rng.normal(size=(60, 4, 4, 2)), 0, 1, axis=-1)
    answers = rng.multinomial(15, _choices.confusion_of(terms, np.array([-2, 0.6, 0]))[:, None], (60, 3, 4))
    return _choices.Choices(tasks, terms, answers / 15)


def test_the_fit_is_scipys_optimum(choices):
    def loss(weights):
        logs = special.log_softmax(choices.terms @ weights * (1 - np.eye(4)), axis=-1)
        likelihood = (choices.answers * logs[:, None]).sum(-1).mean() * len(np.unique(choices.tasks))
        return 0.05 * weights[1:] @ weights[1:] - likelihood

    found = _choices.fit_weights(choices, np.ones((60, 4), bool))
    assert found == pytest.approx(optimize.minimize(loss, np.zeros(3)).x, abs=2e-3)
    assert found == pytest.approx([-2, 0.6, 0], abs=0.1)


def test_a_held_out_forecast_ignores_every_answer_about_its_classes(choices):
    theirs = np.isin(choices.tasks, choices.tasks[0])
    about = (theirs[:, :, None] | theirs[:, None])[:, None]
    spoiled = choices._replace(answers=np.where(about, 0.25, choices.answers))
    before, after = (_choices.held_out_accuracy(c, np.zeros(3)) for c in (choices, spoiled))
    assert after[0] == before[0] and not np.allclose(after[1:], before[1:], atol=0.01)


@pytest.mark.parametrize("shift", [0, 0.05, 0.3])
def test_a_widened_interval_covers_errors_whose_mean_is_off(shift):
    errors = np.random.default_rng(0).normal(shift, 0.06, 100_000)
    assert np.mean(abs(errors) < _choices.widened(1.645 * 0.06, shift, 0.9)) == pytest.approx(0.9, abs=0.005)
