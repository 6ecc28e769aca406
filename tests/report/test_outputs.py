import csv
import io
import json
import re
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest

from jaxtask._core.files import own_file
from jaxtask.report.document import Figure, Report, Section, Table
from jaxtask.report.figures import to_png
from jaxtask.report.folder import to_html, write
from jaxtask.report.terminal import to_text
from jaxtask.report.text import label, to_csv, to_json

NAMES = [
    "<script>alert(1)</script>",
    r"$\nonsense{$",
    "[red]x[/blue]",
    "a\x1b[2Jb",
    "=1+1",
    "-1",
    ":smile:",
    "鳥",
]
ROWS = pd.DataFrame(
    {"task": NAMES, "value": [0.5, np.nan, np.inf, -1.25, 0, 1, 2, 1e-30], "n": range(8), "sure": [True] * 8}
)


def report(rows=ROWS, *more):
    return Report(
        "answer", NAMES[0], rows, [Section(NAMES[2], [NAMES[3], Table(rows, bar="n"), *more])], NAMES
    )


def test_json_is_valid_and_exact():
    rows = json.loads(to_json(ROWS), parse_constant=pytest.fail)
    assert [row["task"] for row in rows] == NAMES
    assert [row["value"] for row in rows] == [0.5, None, None, -1.25, 0, 1, 2, 1e-30]
    assert rows[1]["n"] == 1 and rows[1]["sure"] is True
    assert json.loads(to_json(ROWS.head(0))) == []


def test_csv_holds_no_formula_and_keeps_numbers():
    header, *lines = csv.reader(io.StringIO(to_csv(ROWS.rename(columns={"n": "@n"}))))
    assert header == ["task", "value", "'@n", "sure"]
    assert [line[0] for line in lines[3:6]] == [r"a\x1b[2Jb", "'=1+1", "-1"]
    assert [line[1] for line in lines[:4]] == ["0.5", "", "inf", "-1.25"]


def test_terminal_shows_names_as_text():
    text = to_text(report())
    assert "\x1b" not in text
    assert all(name in text for name in NAMES if "\x1b" not in name)


def test_terminal_is_short_and_folds_names_but_not_numbers(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rows = pd.DataFrame({"task": ["x" * 90] * 50, "conditional_entropy": np.arange(50) + 0.125, "n": 202_599})
    text = to_text(Report("a", "A", rows, [Section("", [Table(rows, head=2, tail=1)])]))
    assert max(map(len, text.splitlines())) <= 80
    assert re.findall(r"(\d+)\.125 +202,599", text) == ["0", "1", "49"]
    assert "3 of 50 rows" in text


def test_terminal_folds_a_name_between_its_words(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "balance_not_updated_after_bank_transfer"
    rows = pd.DataFrame({"label": [name], "rows": 32, "predicted": name.replace("_", "/"), "errors": 5})
    first, second = to_text(Report("a", "A", rows, [Section("", [Table(rows)])])).splitlines()[-2:]
    assert first.split() == ["balance_not_updated_after_bank_", "32", "balance/not/updated/after/bank/", "5"]
    assert second.split() == ["transfer", "transfer"]


def test_page_is_self_contained_and_shows_names_as_text(tmp_path):
    bars = Figure(
        "bars", lambda figure: figure.subplots().barh([label(name) for name in NAMES], 1), size=(4, 2)
    )
    page = write(report(ROWS, bars), tmp_path / "new")
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(page.read_text(encoding="utf-8"))
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert [attributes["src"][:15] for _, attributes in tags if "src" in attributes] == ["data:image/png;"]
    assert NAMES[0] in texts
    assert (page.parent / "bars.png").read_bytes().startswith(b"\x89PNG")


def test_page_labels_intervals_with_their_level_and_escapes_both_names_of_a_pair():
    rows = pd.DataFrame({"pair": ["<i>a -> <i>b"], "low": 0.1, "gain_high": 0.2, "flow": 0.3})
    page = to_html(report(ROWS, Table(rows, "pairs", level=90)), {})
    assert re.findall(r">([^<]*)</th>", page)[-3:] == ["90% interval, low", "gain 90% interval, high", "flow"]
    assert page.count("&lt;i&gt;") == 2 and "<i>" not in page


@pytest.mark.parametrize(("name", "drawn"), [("wren", True), ("\u210a", True), ("\u0378", False)])
def test_a_figure_borrows_missing_characters_from_other_fonts_or_says_so(name, drawn, caplog):
    """Of Matplotlib's own fonts, STIX has U+210A and DejaVu Sans does not. U+0378 is unassigned."""
    to_png(Figure("names", lambda figure: figure.text(0, 0, name), size=(1, 1)))
    assert ("names.png shows boxes" in caplog.text) != drawn


def test_a_report_replaces_its_own_files_only(tmp_path):
    (tmp_path / "mine.csv").write_text("mine")
    write(report(ROWS, Table(ROWS, "extra"), Table(ROWS, "edited")), tmp_path)
    (tmp_path / "edited.csv").write_text("edited")
    write(report(ROWS.head(2)), tmp_path)
    assert len(pd.read_csv(tmp_path / "answer.csv")) == 2
    assert sorted(path.stem for path in tmp_path.glob("*.csv")) == ["answer", "edited", "mine"]


@pytest.mark.parametrize("edited", [False, True])
def test_a_users_file_is_never_overwritten(tmp_path, edited):
    if edited:
        write(report(), tmp_path)
    (tmp_path / "answer.csv").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(FileExistsError, match=r"answer\.csv"):
        write(report(), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_single_file_replaces_its_earlier_self_once_it_is_finished(tmp_path):
    path = tmp_path / "new" / "f.npy"
    for text in "first", "second":
        with own_file(path) as scratch:
            scratch.write_text(text)
        write(report(), path.parent)  # They share the folder's record.
    with pytest.raises(KeyboardInterrupt), own_file(path) as scratch:
        scratch.write_text("unfinished")
        raise KeyboardInterrupt
    assert path.read_text() == "second"


@pytest.mark.parametrize("edited", [False, True])
def test_a_users_single_file_is_refused_before_any_work(tmp_path, edited):
    path = tmp_path / "f.npy"
    if edited:
        with own_file(path) as scratch:
            scratch.write_text("ours")
    path.write_text("mine")
    with pytest.raises(FileExistsError, match=r"f\.npy"), own_file(path):
        pytest.fail("The work began.")
    assert path.read_text() == "mine"


def test_a_file_that_the_user_saves_during_the_work_is_kept(tmp_path):
    with pytest.raises(FileExistsError), own_file(path := tmp_path / "f.npy") as scratch:
        scratch.write_text("ours")
        path.write_text("mine")
    assert path.read_text() == "mine"


def test_a_template_fills_a_column_and_a_users_braces_stay_text():
    rows = pd.DataFrame({"{low}": ["{high}", "b"], "low": [0.125, np.nan], "high": 0.5})
    table = Table(rows, columns={"{low}": "name", "{low:.1%} to {high:.0%}": "interval"})
    assert table.brief(rows).to_dict("list") == {"name": ["{high}", "b"], "interval": ["12.5% to 50%", "-"]}


def test_a_section_without_blocks_is_left_out():
    shown = Report("a", "A", ROWS, [Section("Empty", []), Section("Full", ["Text."])])
    for text in to_text(shown), to_html(shown, {}):
        assert "Full" in text and "Empty" not in text


def test_a_font_that_the_user_names_is_used(caplog):
    """Of Matplotlib's own fonts, only STIXNonUnicode has this character of the private use area."""
    figure = Figure("names", lambda figure: figure.text(0, 0, "\ue0a5"), size=(1, 1))
    with matplotlib.rc_context({"font.family": "STIXNonUnicode"}):
        to_png(figure)
    assert not caplog.text
    to_png(figure)
    assert "names.png shows boxes" in caplog.text
