import numpy as np
import pytest

from jaxtask.data import load, load_class_table

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "classes.csv").write_text(text, encoding="utf-8")
        return load_class_table(tmp_path / "classes.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "class,a,b\nfox,0.5,0.25\ncrow,,0\nbat,1,0.125\n",
        "class;a;b\nfox;0,5;0,25\ncrow;n/a;0\nbat;1;0,125\n",
        "class,a,b\nfox,50%,25 %\ncrow,,0%\nbat,100%,12.5%\n",
        "class,a,b\nfox,50,25\ncrow,-1,0\nbat,100,12.5\n",
        ",a,b\nfox,0.5,0.25\ncrow,,0\nbat,1,0.125\n",
        "id,name,a,b\n1,fox,0.5,0.25\n2,crow,,0\n3,bat,1,0.125\n",
        "a,b,animal\n0.5,0.25,fox\n,0,crow\n1,0.125,bat\n",
        "class,a,b,remark\nfox,0.5,0.25,checked\ncrow,,0,checked\nbat,1,0.125,\n",
    ],
)
def test_probabilities_and_percentages(read, text):
    table = read(text)
    assert (table.class_names, table.attributes.names) == (("fox", "crow", "bat"), ("a", "b"))
    np.testing.assert_array_equal(table.attributes.values, [[0.5, 0.25], [NAN, 0], [1, 0.125]])
    assert table.classes.tolist() == [0, 1, 2]


def test_yes_no_and_pairs_of_words(read):
    table = read("animal,a,b,size\nfox,Yes,-1,small\ncrow,no,1,\nbear,,1,large\n")
    assert table.attributes.names == ("a", "b", "size=small")
    np.testing.assert_array_equal(table.attributes.values, [[1, 0, 1], [0, 1, NAN], [NAN, 1, 0]])


def test_a_many_valued_attribute_counts_once(read):
    table = read("class,colour,legs,big\nfox,red,4,0.25\ncrow,black,2,0\nfrog,green,4,1\nbat,,2,0\n")
    attributes = table.attributes
    assert attributes.value_names == (("black", "green", "red"), ("2", "4"), ("no", "yes"))
    fox, crow, frog, _ = attributes.values
    assert (np.abs(fox - crow).sum(axis=1) / 2).tolist() == [1, 1, 0.25]
    assert (np.abs(fox - frog).sum(axis=1) / 2).tolist() == [1, 0, 0.75]
    assert attributes.known.tolist() == [[True] * 3] * 3 + [[False, True, True]]


def test_a_bare_matrix_has_numbered_classes():
    table = load_class_table(np.array([[0, 0.5], [1, 0.25]]))
    assert table.class_names == ("0", "1")
    assert table.attributes.values.tolist() == [[0, 0.5], [1, 0.25]]


def test_row_numbers_are_not_percentages(read):
    table = read("1 50 25\n2 0 100\n3 10 20\n4 30 40\n")
    assert table.class_names == ("1", "2", "3", "4")
    assert table.attributes.values[0].tolist() == [0.5, 0.25]


def test_a_split_column_divides_the_classes(read):
    table = read("class,split,a\nw,train,1\nx,Base,0\ny,val,1\nz,test,0\n")
    assert {k: v.tolist() for k, v in table.class_splits.items()} == {
        "base": [0, 1],
        "val": [2],
        "novel": [3],
    }
    assert table.attributes.names == ("a",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "class,a,b,mass\nfox,1,0,6.5\ncrow,0,1,0.5\n",
            r"line 2, column 'mass': '6.5' is not a prob.*% sign",
        ),
        ("class,a,b\nfox,1,-1\ncrow,0,0\nbat,0,1\n", "line 2, column 'b': '-1' is not a probability"),
        ("class,height,weight\nfox,40,6.5\ncat,25,4\n", "'40' is not a probability"),
        ("class,a\nfox,10%\ncrow,120%\n", "line 3, column 'a': '120%' is not a percentage"),
        ("class,a\nfox,10%\ncrow,0.5\n", "'0.5' has no % sign"),
        ("class,a,b,c\nfox,50,20,1\ncrow,5,70,0\n", "could be yes or 1%"),
        ("class,a\nfox,0.5\ncrow,about 1\nbat,1\n", "line 3, column 'a': 'about 1' is a word among numbers"),
        ("class,a\nfox,1\ncrow,0\nfox,0\n", "'fox' has several rows"),
        ("class,a\nfox,1\n,0\nbat,1\n", "line 3, column 'class': the class has no name"),
        ("class,split\nfox,base\ncrow,novel\n", "no column of attributes"),
    ],
)
def test_what_is_ambiguous_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_attributes_join_by_name_not_by_position():
    classes = {"class": ["Red Fox", "bat", "crow"], "a": [0.25, 0.5, 1], "split": ["novel", "base", "base"]}
    data = load({"species": ["crow", "red_fox", "crow"]}, attributes=classes)
    assert data.class_names == ("crow", "red_fox")
    assert data.attributes.values.tolist() == [[1], [0.25]]
    assert {name: held.tolist() for name, held in data.class_splits.items()} == {"novel": [1], "base": [0]}
    assert "'bat'" in data.notes[-1]


@pytest.mark.parametrize("labels", [[0, 1], [1, 2], [3, 1]])
def test_numbered_classes_join_by_number(labels):
    data = load({"class": labels}, attributes={"class": [3.0, 2.0, 1.0, 0.0], "a": [0.3, 0.2, 0.1, 0]})
    np.testing.assert_allclose(data.attributes.values[data.classes, 0], np.array(labels) / 10)


def test_the_class_table_can_name_the_class_column():
    data = load({"bird": ["tern", "gull"]}, attributes={"bird": ["gull", "tern"], "a": [1, 0]})
    assert (data.class_task, data.attributes.values.tolist()) == ("bird", [[1], [0]])


def test_a_class_without_a_row_is_refused():
    with pytest.raises(ValueError, match=r"no row for 'crow'.*Did you mean 'crows'"):
        load({"class": ["crow", "fox"]}, attributes={"class": ["fox", "crows"], "a": [0, 1]})
    with pytest.raises(ValueError, match="no row for 'A'"):
        load({"class": ["a", "A"]}, attributes={"class": ["a", "b"], "x": [0, 1]})
    with pytest.raises(ValueError, match="no row for '-2'"):
        load({"class": [-2, 3]}, attributes={"class": [2, 3], "x": [0, 1]})
