"""Tables and labels, as users bring them."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import ALL, blobs, each_estimator, each_neural, output, quick
from scipy import sparse
from torch.utils.data import TensorDataset

from skimbal import CostSensitiveSVC, DCLClassifier
from skimbal._inputs import draw_rows, matrix_keys, merge_rows
from skimbal._validation._stratify import assign_folds, hold_out


@each_estimator
def test_dtypes_and_containers_give_one_result(cls, tmp_path):
    X, y = blobs()
    X = (X * 8).round()
    expected = output(quick(cls).fit(X, y), X)
    np.save(tmp_path / "X.npy", X)
    kinds = [
        *(X.astype(dtype) for dtype in ("f8", "f2", "i8", object)),
        *(np.asfortranarray(X), X.tolist(), torch.tensor(X), np.load(tmp_path / "X.npy", "r")),
        *(pd.DataFrame(X), pl.DataFrame(X), sparse.csr_matrix(X), sparse.coo_array(X)),
    ]
    labels = [
        y.astype("i4"),
        y.astype(bool),
        y.tolist(),
        torch.tensor(y),
        pd.Series(y),
        pl.Series(y),
    ]
    for i, same in enumerate(kinds):
        found = output(quick(cls).fit(same, labels[i % len(labels)]), same)
        assert_allclose(found, expected, atol=5e-3 if cls is CostSensitiveSVC else 0)


@each_neural
def test_a_dataset_of_rows_brings_its_labels(cls):
    X, y = blobs()
    dataset = TensorDataset(torch.tensor(X), torch.tensor(y))
    assert_array_equal(output(quick(cls).fit(dataset), dataset), output(quick(cls).fit(X, y), X))


@pytest.mark.parametrize("cls", [cls for cls in ALL if hasattr(cls, "predict")])
@pytest.mark.parametrize("names", [["no", "yes"], [-1, 1], [3, 7, 42], [False, True], [0.0, 2.0]])
def test_predictions_are_the_users_labels(cls, names):
    X, y = blobs([40] * len(names), apart=6)
    labels = np.array(names)[y]
    predicted = (
        quick(cls, **{} if cls is CostSensitiveSVC else {"max_epochs": 10})
        .fit(X, labels)
        .predict(X)
    )
    assert predicted.dtype == labels.dtype
    assert (predicted == labels).mean() > 0.9


@each_estimator
@pytest.mark.parametrize("library", [pd, pl])
def test_moved_or_renamed_columns_are_named(cls, library):
    X, y = blobs(width=3)
    frame = library.DataFrame(dict(zip(["age", "size", "price"], X.T, strict=True)))
    model = quick(cls).fit(frame, y)
    with pytest.raises(ValueError, match="'price' stands where 'size'"):
        output(model, frame[["age", "price", "size"]])
    with pytest.raises(ValueError, match="cost"):
        output(model, library.DataFrame(dict(zip(["age", "size", "cost"], X.T, strict=True))))


def messy(n=300):
    rng = np.random.default_rng(0)
    town = rng.choice(["Oslo", "Lima", "Pune", None], n)
    age = np.where(rng.random(n) < 0.1, np.nan, rng.normal(40, 9, n).round())
    columns = {
        "town": town.tolist(),
        "age": [None if np.isnan(value) else value for value in age],
        "id": [f"row {i}" for i in range(n)],
        "flag": (rng.random(n) < 0.5).tolist(),
        "day": np.datetime64("2020-01-01", "us") + rng.integers(0, 900, n).astype("m8[D]"),
    }
    return columns, (town == "Lima") | np.isnan(age)


@pytest.mark.filterwarnings("ignore:The columns ..id.. are ignored|Nearly all|.*all missing")
@each_neural
def test_frames_need_no_preprocessing(cls):
    columns, y = messy()
    frame = pd.DataFrame(columns)
    model = quick(cls).fit(frame, y)
    typed = frame.astype({"town": "category", "age": "Int64", "flag": "boolean"})
    for same in (pl.DataFrame(columns), typed):
        assert_array_equal(output(quick(cls).fit(same, y), same), output(model, frame))
    assert np.isfinite(output(model, frame.assign(town="Graz", age=np.nan))).all()
    assert "row 7" not in repr(model.net_.reader)


@pytest.mark.filterwarnings("ignore:The columns ..id.. are ignored")
def test_categories_and_gaps_are_learned_from():
    columns, y = messy()
    frame = pd.DataFrame(columns)
    assert (
        DCLClassifier(random_state=0).fit(frame[:200], y[:200]).score(frame[200:], y[200:]) > 0.95
    )


def test_a_recurring_amount_is_told_from_its_neighbours():
    rng = np.random.default_rng(0)
    fee = np.where(rng.random(2000) < 0.8, 0, rng.choice([1000, 3103, 3104, 3105, 9000], 2000))
    X, y = np.c_[fee, rng.normal(size=2000)], fee == 3104
    assert DCLClassifier(random_state=0).fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.99


def test_spaces_and_question_marks_read_like_a_clean_file():
    columns, y = messy()
    clean = pd.DataFrame(columns)[["age", "town"]].fillna({"town": "none"})
    typed = pd.read_csv(io.StringIO(clean.to_csv(index=False, na_rep="?").replace(",", ", ")))
    assert_array_equal(output(quick().fit(typed, y), typed), output(quick().fit(clean, y), clean))


def test_columns_that_would_be_misread_are_named():
    X, y = blobs(width=2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    for match, bad in {
        "'b' holds numbers written as text": frame.assign(
            b=[str(value).replace(".", ",."[i % 2]) for i, value in enumerate(frame.b)]
        ),
        "nothing to learn from": pd.DataFrame({"id": [f"row {i}" for i in range(len(y))]}),
    }.items():
        with pytest.raises(ValueError, match=match):
            quick().fit(bad, y)
    with pytest.raises(ValueError, match="Column 1 of y has no labels"):
        quick().fit(X, np.c_[y, y * np.nan])


@pytest.mark.parametrize("cls, n_classes", [(DCLClassifier, 20_001), (CostSensitiveSVC, 1001)])
def test_too_many_classes_are_refused(cls, n_classes):
    with pytest.raises(ValueError, match=f"limit is {n_classes - 1}"):
        cls().fit(np.arange(n_classes)[:, None], np.arange(n_classes))


def test_text_in_a_numeric_column_is_named():
    X, y = blobs(width=2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    with pytest.raises(ValueError, match=r"'b' held numbers.*'tall'"):
        quick().fit(frame, y).predict(frame.assign(b="tall"))


@each_estimator
def test_bad_values_are_named(cls):
    X, y = blobs()
    bad = X.copy()
    bad[3, 2] = np.inf
    model = quick(cls)
    for match, arguments in {
        "infinity": (bad, y),
        "y has no labels at all": (X, y * np.nan),
        "inconsistent numbers": (X, y[1:]),
        "negative in row 0": (X, y, np.arange(len(y)) - 1),
        "mixes text": (X, np.array(["a", *y[1:]], dtype=object)),
    }.items():
        with pytest.raises(ValueError, match=match):
            model.fit(*arguments)
    with pytest.raises(ValueError, match="infinity"):
        output(model.fit(X, y), bad)


@each_estimator
def test_a_wide_sparse_matrix_stays_sparse(cls):
    rng, y = np.random.default_rng(0), np.arange(600) % 5 == 0
    columns = np.c_[rng.integers(2, 500, (600, 3)) * 1000, y].ravel()
    X = sparse.csr_array((np.ones(2400), (np.arange(600).repeat(4), columns)), (600, 500_000))
    tracemalloc.start()
    model = quick(cls).fit(X, y)
    result = output(model, X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600 * 500_000 * 4 / 10
    assert np.isfinite(result).all()
    if result.ndim == 2:  # features, in which the nearer class centre should name a row
        result = result @ (model.centres_[1] - model.centres_[0])
    assert ((result > 0) == y).mean() > 0.9


@settings(max_examples=80)
@given(
    cls=st.sampled_from(ALL),
    sizes=st.lists(st.integers(0, 9), min_size=1, max_size=7),
    shape=st.sampled_from(
        [(1,), (4,), (1, 1), (5, 6), (3, 5, 4), (6, 6, 1), (2, 2, 2, 2), (0,), ()]
    ),
    dtype=st.sampled_from(["f2", "f4", "f8", "u1", "i8", "?"]),
    scale=st.sampled_from([0, 1e-30, 1, 100, 1e30]),
    names=st.sampled_from([np.arange(7), np.arange(7) * -3.0, np.array(list("abcdefg"))]),
)
def test_any_input_gives_a_model_or_a_clear_error(cls, sizes, shape, dtype, scale, names):
    y = names[np.repeat(np.arange(len(sizes)), sizes)]
    with np.errstate(all="ignore"):
        X = (np.random.default_rng(0).random((len(y), *shape)) * scale).astype(dtype)
    sound = len(set(y)) > 1 and 0 < len(shape) < 4 and 0 not in shape and np.isfinite(X).all()
    try:
        result = output(quick(cls).fit(X, y), X)
    except ValueError:
        assert not sound
    else:
        assert len(result) == len(y) and np.isfinite(result).all()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(1, 3)), min_size=1))
def test_merging_matches_a_dictionary(rows):
    X, codes, weights = np.array(rows, dtype=float).T
    slow = {}
    for x, code, weight in rows:
        slow[x, code] = slow.get((x, code), 0) + weight
    for matrix in (X[:, None], sparse.csr_array(X[:, None])):
        kept, totals = merge_rows(matrix_keys(matrix), codes[:, None], weights)
        assert len(kept) == len(slow)
        assert {(X[i], codes[i]): total for i, total in zip(kept, totals, strict=True)} == slow


@given(st.lists(st.floats(0.01, 10), min_size=1), st.integers(1, 200))
def test_draws_are_within_one_of_their_share(weights, n):
    weights = np.array(weights)
    drawn = np.bincount(draw_rows(weights, n, np.random.default_rng(0)), minlength=len(weights))
    assert drawn.sum() == n
    assert np.abs(drawn - n * weights / weights.sum()).max() < 1 + 1e-9


@given(st.lists(st.integers(1, 30), min_size=2, max_size=5), st.floats(0.05, 0.95))
def test_splits_are_stratified_and_spare_tiny_classes(sizes, fraction):
    y, rng = np.repeat(np.arange(len(sizes)), sizes), np.random.default_rng(0)
    held, folds = hold_out(y[:, None], fraction, rng), assign_folds(y[:, None], 4, rng)
    for label, size in enumerate(sizes):
        if size < 3:
            assert not held[y == label].any() and (folds[y == label] == -1).all()
        else:
            assert abs(held[y == label].sum() - fraction * size) <= 1.5
            assert held[y == label].sum() < size
            assert np.ptp(np.bincount(folds[y == label], minlength=4)) <= 1
