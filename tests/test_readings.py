"""Every column gets the readings that fit it, and nothing private is stored."""

import inspect
import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import described, each_neural, lean, output, quick
from sklearn.metrics import average_precision_score

import skimbal
from skimbal import ABNZeroShotClassifier
from skimbal._inputs import TableReader

N = 1600
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=N)
AMOUNT = RNG.lognormal(7, 1, N).round(1)
LARGE = np.quantile(AMOUNT, 0.9) < AMOUNT
WHEN = pd.Series(pd.Timestamp("2019-01-01") + pd.to_timedelta(RNG.integers(0, 26e5, N), "min"))
WORDS = np.array(["".join(RNG.choice(list("abdeghiklmnorstu"), 7)) for _ in range(60)])
PICKS = RNG.integers(0, 3600, N)


def small(**params):
    return quick(n_members=2, max_epochs=8, **params)


def frame_of(column):
    return pd.DataFrame({"x": column, "noise": NOISE})


def precision(column, y):
    frame, y = frame_of(column), np.asarray(y)
    model = small().fit(frame[:1200], y[:1200])
    return average_precision_score(y[1200:], model.decision_function(frame[1200:]))


def stored(model, folder):
    skimbal.save(model, folder / "model")
    return (folder / "model").read_bytes() + pickle.dumps(model)


@pytest.mark.parametrize(
    "levels",
    [
        ["Aa", "AA", "aa"],
        ["<30", ">30"],
        ["none", "1", "unknown"],
        ["3.10", "3.1", "3.9", "3.11"],
        [f"{10**17 + i}" for i in range(12)],
        [10**17 + i for i in range(12)],
        ["4.2.10", "5.1.12", "4.1.11", "5.2.10"],
        [f"{word}@desk.example" for word in WORDS[:30]],
    ],
    ids=lambda levels: repr(levels[0]),
)
def test_frequent_values_stay_apart(levels):
    picks = PICKS % len(levels)
    assert precision(np.array(levels)[picks], picks % 10 == 0) > 0.97


def test_declared_categories_stay_apart():
    assert precision(pd.Categorical(np.array(["001", "01", "1"])[PICKS % 3]), PICKS % 3 == 1) > 0.97


@pytest.mark.parametrize("form", ["{:05}".format, int])
def test_zip_codes_are_categories_too(form):
    rng = np.random.default_rng(4)
    zips, is_risky = rng.choice(99_999, 150, replace=False), rng.random(150) < 0.1
    assert precision([form(code) for code in zips[PICKS % 150]], is_risky[PICKS % 150]) > 0.9


def test_a_frequent_word_among_numbers_is_no_gap():
    column = np.where(PICKS % 8 == 0, "refused", AMOUNT.astype(str)).astype(object)
    column[PICKS % 8 == 1] = None
    assert precision(column, (PICKS % 8 == 0) | (LARGE & (PICKS % 8 > 1))) > 0.95


@pytest.mark.parametrize(
    "form",
    [
        "POS {shop} {serial}",
        "{other} {shop}",
        "{other},{shop},new",
        "https://{shop}.example/item/{serial}",
    ],
)
def test_composite_codes_are_read_by_their_parts(form):
    parts = zip(WORDS[PICKS % 60], WORDS[PICKS // 60], 10**6 + 7 * np.arange(N), strict=True)
    column = [
        form.format(shop=shop.upper(), other=other[::-1], serial=n) for shop, other, n in parts
    ]
    assert precision(column, PICKS % 10 == 0) > 0.95


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "write, sign",
    [
        ("₹{:,.1f}".format, 1),
        ("{} kg".format, 1),
        ("{}%".format, 1),
        (lambda amount: german(f"{amount}"), 1),
        (lambda amount: german(f"{amount:,} €"), 1),
        (lambda amount: f"{amount:,}".replace(",", "\xa0"), 1),
        ("(${:,})".format, -1),
    ],
)
def test_written_amounts_are_their_numbers(write, sign):
    written, clean = frame_of(list(map(write, AMOUNT))), frame_of(sign * AMOUNT)
    model = lean().fit(written, LARGE)
    assert_array_equal(output(model, written), output(model, clean))
    assert_array_equal(output(model, written), output(lean().fit(clean, LARGE), clean))


@pytest.mark.parametrize("forms", [("{} kg", "{} lb"), ("${}", "€{}"), ("{}K", "{}")])
def test_mixed_units_are_refused(forms):
    column = [forms[i % 2].format(amount) for i, amount in enumerate(AMOUNT)]
    with pytest.raises(ValueError, match=r"'x' holds numbers .* one unit.*column_types"):
        quick().fit(frame_of(column), LARGE)


@pytest.mark.parametrize(
    "pattern",
    [
        "%d-%b-%y %H:%M",
        "%m/%d/%y %H:%M",
        "%d/%m/%y %I:%M:%S %p",
        "%A, %B %d, %Y at %I:%M %p",
        "%Y%m%dT%H%M%S",
        "%d.%m.%Y %H.%M.%S",
    ],
)
def test_written_times_are_their_instants(pattern):
    written = frame_of(WHEN.dt.strftime(pattern).str.removesuffix(" 00:00"))
    model = lean().fit(written, LARGE)
    assert model.columns_.type["x"] == "time"
    assert_array_equal(output(model, written), output(model, frame_of(WHEN)))
    assert_allclose(output(model, written[:1]), output(model, written)[:1], atol=1e-4)


def test_clocks_zone_names_and_rows_with_no_clock():
    late = WHEN.dt.hour >= 21
    assert precision(WHEN.dt.strftime("%I:%M:%S %p"), late) > 0.95
    zoned = WHEN.dt.strftime("%Y-%m-%d %H:%M EDT").mask(
        PICKS % 9 == 0, WHEN.dt.strftime("%Y-%m-%d")
    )
    assert precision(zoned, late & (PICKS % 9 > 0)) > 0.9


def test_dates_that_may_start_with_the_year_are_refused():
    with pytest.raises(ValueError, match=r"'x' has dates.*day-first or year-first.*to_datetime"):
        quick().fit(frame_of(WHEN.dt.strftime("%y/%m/%d")), LARGE)


@pytest.mark.parametrize("rare", [WHEN.dt.month == 12, WHEN.dt.day <= 3], ids=["year", "month"])
def test_the_calendar_has_cycles(rare):
    in_order = np.argsort(WHEN.to_numpy())  # so that the test rows come later
    assert precision(WHEN.dt.date.to_numpy()[in_order], rare.to_numpy()[in_order]) > 0.9


def test_cycles_follow_the_local_clock():
    offsets = np.array(["-08:00", "+00:00", "+05:30", "+10:00"])[PICKS % 4]
    assert precision(WHEN.dt.strftime("%Y-%m-%dT%H:%M") + offsets, WHEN.dt.hour < 3) > 0.95
    zoned = WHEN.dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    assert precision(zoned, zoned.dt.hour == 5) > 0.9


def test_the_year_9999_is_one_time_in_every_container():
    days = WHEN.dt.strftime("%Y-%m-%d").mask(LARGE, "9999-12-31")
    model = small().fit(frame_of(days), LARGE)
    assert "cycles: week, month, year" in model.columns_.note["x"]
    assert model.score(frame_of(days), LARGE) > 0.99
    typed = np.array(days.tolist(), dtype="M8[s]")
    for same in typed, typed.astype("M8[D]").tolist():
        assert_array_equal(output(model, frame_of(same)), output(model, frame_of(days)))


@pytest.mark.filterwarnings("ignore:The columns ..row_id.. are ignored")
def test_arrow_reads_as_numpy_does():
    frame = pd.DataFrame(
        {
            "row_id": np.arange(N),
            "shop": np.where(PICKS % 9, WORDS[PICKS % 20], None),
            "count": np.where(PICKS % 7, PICKS % 5, np.nan),
            "day": WHEN.dt.date,
            "zoned": WHEN.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"),
            "vector": list(np.c_[NOISE, AMOUNT]),
        }
    )
    table = pa.Table.from_pandas(frame)
    expected = output(lean().fit(frame, LARGE), frame)
    for same in table, table.to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow(table):
        assert_array_equal(output(lean().fit(same, LARGE), same), expected)


@pytest.mark.parametrize("cell", [np.asarray, tuple, lambda row: str(row.tolist())])
def test_a_vector_in_each_cell_is_its_numbers(cell):
    vectors = [None, *map(cell, np.c_[NOISE[::-1], AMOUNT, PICKS / 7][1:])]
    assert precision(vectors, LARGE) > 0.95


def test_vectors_of_several_lengths_are_refused():
    with pytest.raises(ValueError, match="'x' holds vectors of 2 numbers, but also"):
        quick().fit(frame_of([[1.0, 2.0]] * (N - 1) + [[1.0]]), LARGE)


def sentences(n):
    rng = np.random.default_rng(1)
    lost = rng.random(n) < 0.2
    return [" ".join([*rng.choice(WORDS, 6), *["zebrabag"] * int(y)]) for y in lost], lost


@pytest.mark.parametrize("copied", [False, True])
def test_weighted_sentences_stay_text_and_are_not_stored(copied, tmp_path):
    texts, lost = sentences(400)
    weights = np.random.default_rng(2).integers(2, 30, 240)
    rows = np.arange(240).repeat(weights if copied else 1)
    model = small().fit([texts[row] for row in rows], lost[rows], None if copied else weights)
    assert model.score(texts[240:], lost[240:]) > 0.95
    contents = stored(model, tmp_path)
    assert not any(word.encode() in contents for word in ["zebrabag", *WORDS[:3]])


NUMBERED = np.arange(N)


@pytest.mark.parametrize(
    "name, column",
    [
        ("row", NUMBERED.astype(str)),
        ("id", np.where(NUMBERED == 7, np.nan, NUMBERED)),
        ("line", NUMBERED - (NUMBERED % 50 == 1)),
        ("customerid", NUMBERED * 9973),
        ("ticket", [f"T-{i:05}" for i in NUMBERED]),
    ],
)
def test_a_row_number_in_a_sorted_file_is_ignored(name, column):
    frame = pd.DataFrame({name: column, "noise": NOISE})
    with pytest.warns(UserWarning, match=f"columns ..{name}.. are ignored"):
        model = quick(n_members=1).fit(frame, NUMBERED > 0.9 * N)
    assert model.columns_.type[name] == "ignore" and model.columns_.note[name]
    assert_array_equal(output(model, frame), output(model, frame.assign(**{name: column[-1]})))


@pytest.mark.parametrize("form", ["{:03}-{:02}-{:04}", "{:03}{:02}{:04}"])
@pytest.mark.parametrize("how", ["copies", "weights", "numbered copies"])
def test_the_rare_rows_identifiers_are_not_stored(form, how, tmp_path):
    numbers = np.random.default_rng(3).integers(1, [900, 100, 10_000], (N, 3))
    people = pd.DataFrame(
        {"number": [form.format(*row) for row in numbers], "sex": PICKS % 2, "age": PICKS % 61}
    )
    weights = np.where(LARGE, 25, 1)
    rows = np.arange(N).repeat(1 if how == "weights" else weights)
    X = people.iloc[rows].reset_index(drop=True)
    X = X.reset_index() if how == "numbered copies" else X
    with pytest.warns(UserWarning, match="'number'. are ignored"):
        model = quick(n_members=1).fit(X, LARGE[rows], weights if how == "weights" else None)
    contents = stored(model, tmp_path)
    assert not any(number.encode() in contents for number in people.number[LARGE])


def test_a_value_of_a_few_people_is_not_stored(tmp_path):
    jobs = np.array(["nurse", "driver", "clerk"], dtype=object)[PICKS % 3]
    jobs[:3] = "mayor of Hull"
    model = quick(n_members=1).fit(frame_of(jobs), LARGE, np.where(NUMBERED < 3, 40, 1))
    assert b"nurse" in stored(model, tmp_path) and b"Hull" not in stored(model, tmp_path)


def test_a_table_of_categories_alone_has_equal_rows_by_chance():
    frame = pd.DataFrame({"town": WORDS[PICKS % 60], "region": WORDS[PICKS % 6], "sex": NOISE > 0})
    for X in frame, frame[["town"]]:
        assert set(lean().fit(X, LARGE).columns_.type[:2]) == {"category"}


@each_neural
def test_column_types_overrule_and_columns_show(cls):
    frame = pd.DataFrame(
        {
            "zip": 100 + PICKS % 7,
            "rank": NUMBERED,
            "who": WORDS[PICKS % 5],
            "day": 20240101 + PICKS % 28,
        }
    )
    types = {"zip": "category", "rank": "number", "who": "ignore", "day": "time"}
    model = quick(cls, column_types=types).fit(frame, LARGE)
    assert model.columns_.type.to_dict() == types
    assert_array_equal(output(model, frame), output(model, frame.assign(who="other")))
    by_number = quick(cls, column_types={0: "category"}).fit(frame[["zip", "rank"]].values, LARGE)
    assert by_number.columns_.type.tolist() == ["category", "number"]


@pytest.mark.parametrize(
    "types, match",
    [
        ({"y": "number"}, "names 'y', which is no column"),
        ({"x": "date"}, "has 'date' for 'x'; the types are"),
        *(({"x": kind}, f"column 'x' is a {kind}, but") for kind in ("number", "time", "vector")),
    ],
)
def test_wrong_column_types_are_named(types, match):
    with pytest.raises(ValueError, match=match):
        quick(column_types=types).fit(frame_of(WORDS[PICKS % 5]), LARGE)


def test_a_zero_shot_model_reads_sentinels_as_gaps():
    X, y, table = described()
    coded = np.where(np.random.default_rng(0).random(X.shape) < 0.05, -999, X)
    gaps, seen = np.where(coded == -999, np.nan, coded), y >= 3
    scores = [
        ABNZeroShotClassifier(class_attributes=table, random_state=0)
        .fit(own[seen], y[seen])
        .score(own, y)
        for own in (coded, gaps)
    ]
    assert scores[0] > scores[1] - 0.02


def test_sentinels_and_booleans_survive_their_transport():
    frame = pd.DataFrame({"level": np.where(LARGE, -999.9, NOISE), "member": PICKS % 2 == 0})
    model = small().fit(frame, LARGE | (frame.member & (NOISE > 1)))
    served = frame.astype({"level": np.float32, "member": str})
    assert_allclose(model.predict_proba(served), model.predict_proba(frame), atol=1e-3)


def test_a_text_may_end_like_an_image_file():
    texts, lost = sentences(200)
    model = quick().fit(["see screenshot.png", *texts[1:]], lost)
    assert model.predict(["see screenshot.png"]).shape == (1,)


def test_a_batch_in_other_units_or_all_missing_is_named():
    frame = pd.DataFrame({"amount": AMOUNT, "shop": WORDS[PICKS % 5], "when": WHEN, "noise": NOISE})
    model = quick(n_members=1).fit(frame, LARGE)
    for factor in 100, 0.01:
        with pytest.warns(UserWarning, match="'amount' is far outside its training range"):
            model.predict(frame.assign(amount=AMOUNT * factor))
    for name in "amount", "shop", "when":
        with pytest.warns(UserWarning, match=f"'{name}' is all missing"):
            model.predict(frame.assign(**{name: None}))
    model.predict(frame[LARGE].assign(when=pd.Timestamp("2031-01-01")))


def test_reading_dates_leaves_the_warning_filters_alone(monkeypatch):
    enter, callers = warnings.catch_warnings.__enter__, []

    def watched(context):  # it swaps the filters of all threads
        callers.append(inspect.currentframe().f_back.f_globals["__name__"])
        return enter(context)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", watched)
    frame = frame_of(WHEN.dt.strftime("%d/%m/%Y"))
    quick(n_members=1).fit(frame, LARGE).predict(frame)
    assert not [name for name in callers if name.startswith("skimbal")]


def test_memory_for_n_grams_follows_their_number():
    class Counter:
        def scores(self, ngrams):
            self.size = ngrams.data.nbytes + ngrams.indices.nbytes
            return np.zeros((ngrams.shape[1], 1)), np.zeros(1), np.zeros((ngrams.shape[0], 1))

    X = np.array(sentences(40_000)[0], dtype=object)[:, None]
    reader, teacher = TableReader.for_data(X, np.ones(len(X)), "robust", True), Counter()
    source = reader.open(X)
    tracemalloc.start()
    reader.fit_rules(X, source, np.arange(len(X)), teacher)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * teacher.size
