"""How a table's rows are matched with the labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from samples import described, quick
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.model_selection import cross_val_predict

from skimbal import ABNZeroShotClassifier

X, Y, TABLE = described(8, n_each=10)
SEEN = Y < 6
ATTRIBUTES = {f"a{j}": column for j, column in enumerate(TABLE.T)}


def model_of(table):
    return quick(ABNZeroShotClassifier, class_attributes=table, n_rehearsals=0, hidden="linear")


@pytest.mark.parametrize(
    "table, first",
    [
        (pd.DataFrame({"class_id": np.arange(1, 9)} | ATTRIBUTES), 1),
        (pd.DataFrame({"class_id": np.arange(8)} | ATTRIBUTES).sample(frac=1, random_state=0), 0),
        (pd.DataFrame(ATTRIBUTES | {"Label": np.arange(1.0, 9)}), 1),
        (pd.DataFrame({"species": np.arange(100, 108)} | ATTRIBUTES), 100),
        (pl.DataFrame({"class_id": np.arange(1, 9)} | ATTRIBUTES), 1),
    ],
)
def test_a_column_of_integers_holds_the_classes(table, first):
    model = model_of(table).fit(X[SEEN], Y[SEEN] + first)
    assert_array_equal(model.predict(X), model_of(TABLE).fit(X[SEEN], Y[SEEN]).predict(X) + first)
    assert model.get_feature_names_out().tolist() == list(ATTRIBUTES)


def test_a_later_table_may_have_the_column_too():
    table = pd.DataFrame({"class_id": np.arange(1, 9)} | ATTRIBUTES)
    model = model_of(table[:7]).fit(X[SEEN], Y[SEEN] + 1).with_classes(table[7:])
    assert model.classes_.tolist() == list(range(1, 9))


def test_a_column_that_may_be_classes_or_an_attribute_is_named():
    table = pd.DataFrame({"rank": np.arange(8)[::-1]} | ATTRIBUTES)
    with pytest.raises(ValueError, match="column 'rank' or the rows' index"):
        model_of(table).fit(X[SEEN], Y[SEEN])
    for settled in table.reset_index(names="class"), table.assign(rank=table["rank"] * 10):
        assert "rank" in model_of(settled).fit(X[SEEN], Y[SEEN]).get_feature_names_out()


def test_a_wrapper_that_renumbers_y_is_refused_however_few_the_classes():
    model, rows = model_of(TABLE), Y >= 4
    for wrapper in VotingClassifier([("abn", model)]), BaggingClassifier(model, 2, random_state=0):
        with pytest.raises(ValueError, match="renumbered y"):
            wrapper.fit(X[rows], Y[rows])


def test_labels_from_zero_are_the_first_rows():
    assert model_of(TABLE).fit(X[SEEN], Y[SEEN]).unseen_classes_.tolist() == [6, 7]
    assert (cross_val_predict(model_of(TABLE), X[SEEN], Y[SEEN], cv=2) == Y[SEEN]).mean() > 0.8
