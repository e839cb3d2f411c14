"""Columns as people really have them."""

import pickle
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import each_neural, lean, output, quick
from scipy.special import expit, ndtri
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import average_precision_score
from sklearn.utils.class_weight import compute_sample_weight

import skimbal
from skimbal import DCLClassifier
from skimbal._inputs._scaling import TableFeatures
from skimbal._inputs.columns._ngrams import count_ngrams

N = 3000
RNG = np.random.default_rng(0)
SIGNAL, NOISE = RNG.normal(size=(2, N))
RARE = SIGNAL > 1.6
DAYS = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta((SIGNAL * 200).round(), "D"))


def precision(column, y=RARE):
    frame = pd.DataFrame({"x": column, "noise": np.resize(NOISE, len(y))})
    model = DCLClassifier(random_state=0).fit(frame[::2], y[::2])
    return average_precision_score(y[1::2], model.decision_function(frame[1::2]))


def same_as(clean, other):
    frames = [pd.DataFrame({"x": column, "noise": NOISE}) for column in (clean, other)]
    model, twin = (lean(max_epochs=1).fit(frame, RARE) for frame in frames)
    expected = output(model, frames[0])
    assert_allclose(output(model, frames[1]), expected, atol=1e-6)
    assert_allclose(output(twin, frames[0]), expected, atol=1e-6)


@each_neural
@pytest.mark.parametrize("word, value", [("error", np.nan), ("<0.01", 0.01)])
def test_a_stray_word_leaves_a_column_numeric(cls, word, value):
    clean = pd.DataFrame({"level": SIGNAL.round(3), "noise": NOISE})[:1000]
    clean.loc[[3, 9], "level"] = value
    dirty = clean.astype({"level": str})
    dirty.loc[[3, 9], "level"] = word
    model = quick(cls).fit(clean, RARE[:1000])
    with pytest.warns(UserWarning, match=f"'level' holds numbers, so .'{word}'"):
        found = output(quick(cls).fit(dirty, RARE[:1000]), dirty)
        alone = output(model, dirty[3:4])
    assert_allclose(found, output(model, clean), atol=1e-6)
    assert_allclose(alone, found[3:4], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "column",
    [
        1e9 + SIGNAL,
        pd.Timestamp("2024-05-01") + pd.to_timedelta(SIGNAL * 5, "s"),
        np.where(NOISE > 0.5, -999, SIGNAL) * ~RARE + SIGNAL * RARE,
        np.exp(3 * SIGNAL),
        np.where(NOISE > 0, 1e6 * (9 + SIGNAL), 1e-3 * (9 + SIGNAL)),
    ],
    ids=["offset", "burst", "sentinel", "tail", "two sizes"],
)
def test_the_signal_survives(column):
    assert precision(column) > 0.93


def test_an_offset_does_not_hide_a_zero_shot_models_features():
    X = 1e9 + np.c_[SIGNAL, NOISE]
    assert quick(skimbal.ABNZeroShotClassifier).fit(X, RARE).score(X, RARE) > 0.9


@pytest.mark.parametrize(
    "other",
    [
        DAYS.dt.date,
        DAYS.dt.to_period("D"),
        DAYS.astype(object),
        DAYS.astype("M8[s]"),
        DAYS.astype(str),
        DAYS.dt.strftime("%Y-%m-%dT%H:%M"),
        DAYS.dt.strftime("%d/%m/%Y"),
        DAYS.dt.strftime("%m/%d/%y"),
        DAYS.dt.strftime("%d %b %Y"),
        DAYS.dt.strftime("%Y/%m/%d"),
    ],
    ids=lambda column: repr(column[0]),
)
def test_dates_are_read_whatever_their_container(other):
    same_as(DAYS, other)


def test_times_of_day_and_zones():
    minutes = pd.Series(pd.to_timedelta((SIGNAL * 100 + 600).round(), "min"))
    clock = pd.Timestamp("2020-01-01") + minutes
    for other in clock.dt.time, clock.dt.strftime("%H:%M"), minutes.astype(object):
        same_as(minutes, other)
    aware = DAYS.dt.tz_localize("UTC")
    for other in aware.dt.tz_convert("Asia/Tokyo"), aware.dt.tz_convert("CET").astype(str):
        same_as(aware, other)
    with pytest.raises(ValueError, match="'x' held times with a time zone"):
        quick().fit(aware.to_frame("x"), RARE).predict(DAYS.to_frame("x"))


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs tzset")
def test_the_local_time_zone_plays_no_part(monkeypatch):
    hours = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta((SIGNAL * 60).round(), "min"))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        same_as(hours, pd.Series([hour.to_pydatetime() for hour in hours], dtype=object))
    time.tzset()


def test_ambiguous_dates_are_named():
    days = [f"{1 + i % 12:02}/{1 + i % 7:02}/2021" for i in range(N)]
    with pytest.raises(ValueError, match=r"'due' has dates.*day-first or month-first"):
        quick().fit(pd.DataFrame({"due": days}), RARE)


def test_a_thousand_categories_are_learned():
    merchant = np.random.default_rng(1).integers(1000, size=30_000)
    assert precision([f"m{i}" for i in merchant], merchant % 20 == 7) > 0.95


def test_codes_keep_their_meaning_in_a_later_file():
    codes = np.array(["07", "12", "A4", "Retail"])[np.digitize(SIGNAL, [-1, 0, 1.6])]
    frame = pd.DataFrame({"code": codes, "noise": NOISE})
    model = quick().fit(frame, RARE)
    digits = frame[frame.code.str.isdigit()]
    for later in digits.astype({"code": int}), digits.astype({"code": float}):
        assert_array_equal(output(model, later), output(model, digits))
    assert_array_equal(
        output(model, frame.assign(code=frame.code.str.swapcase())), output(model, frame)
    )
    with pytest.warns(UserWarning, match="Nearly all values of column 'code' are new"):
        model.predict(frame.assign(code="B9"))


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("ids", ["{}@mail.example", "K-{}", "Anna Name{}"])
def test_identifiers_are_never_learned_or_stored(ids, copied, tmp_path):
    frame = pd.DataFrame(
        {"who": [ids.format(i) for i in range(N)], "x": SIGNAL, "row_id": range(N)}
    )
    rows = np.arange(N).repeat(1 + 9 * RARE * copied)
    weights = compute_sample_weight("balanced", RARE[rows])
    with pytest.warns(UserWarning, match=r"columns \['who', 'row_id'\] are ignored"):
        model = quick().fit(frame.iloc[rows], RARE[rows], weights)
    skimbal.save(model, tmp_path / "model")
    name = frame.who[RARE].iloc[-1].encode()
    assert name not in (tmp_path / "model").read_bytes() + pickle.dumps(model)
    assert_array_equal(output(model, frame), output(model, frame.assign(who="new", row_id=1)))


def reviews(n=600):
    rng = np.random.default_rng(0)
    words = ["the", "flight", "crew", "seat", "was", "late", "very", "nice", "gate", "food", "line"]
    lost = rng.random(n) < 0.1
    return [" ".join([*rng.choice(words, 7), *["zebrabag"] * int(y)]) for y in lost], lost


@pytest.mark.parametrize("form", [list, pd.Series, lambda texts: pl.DataFrame({"note": texts})])
def test_free_text_is_used_and_not_stored(form):
    texts, lost = reviews()
    model = DCLClassifier(random_state=0).fit(form([None, *texts[1:400]]), lost[:400])
    assert model.score(form(texts[400:]), lost[400:]) > 0.95
    assert b"zebra" not in pickle.dumps(model)


def test_text_gives_a_row_no_sight_of_its_own_label():
    texts, _ = reviews()
    y = np.random.default_rng(1).random(600) < 0.2
    risk = DCLClassifier(random_state=0).fit(texts[:400], y[:400]).predict_proba(texts[400:])[:, 1]
    assert risk.std() < 0.08


def test_cutting_each_word_once_gives_the_usual_runs_of_characters():
    texts = ["the Cat, the hat", "", "né $5"]
    slow = HashingVectorizer(
        analyzer="char_wb", ngram_range=(2, 5), alternate_sign=False, norm=None
    )
    assert (count_ngrams(np.array(texts))[:, 2**20 :] != slow.transform(texts)).nnz == 0


@given(seed=st.integers(0, 99), decimals=st.integers(0, 3))
def test_ranks_match_counting(seed, decimals):
    import torch

    x = np.random.default_rng(seed).lognormal(0, 2, (1000, 1)).round(decimals)
    features = TableFeatures.fit(x, np.arange(1), np.ones(1), np.arange(0), [], "robust", True)
    found = (features(torch.tensor(x)) + features.offset)[:, features.continuous[0]]
    assert_allclose(found, 0.7 * ndtri(((x > x.T).mean(1) + (x >= x.T).mean(1)) / 2), atol=0.25)


def test_masked_values_are_gaps():
    X = np.ma.masked_array(np.c_[NOISE, NOISE**2], np.c_[RARE, RARE & False])
    assert DCLClassifier(random_state=0).fit(X, RARE).score(X, RARE) > 0.99


DISGUISES = {
    "plain": lambda z: z,
    "offset": lambda z: z + 1e9,
    "tail": lambda z: np.exp(3 * z),
    "sentinel": lambda z: np.where(z < -0.5, -999, z),
    "text": lambda z: np.array(["n/a", *z[1:].astype(str)], dtype=object),
    "stray word": lambda z: np.array(["error", *z[1:]], dtype=object),
    "time": lambda z: np.datetime64("2024-01-01", "ms") + (z * 1e4).astype("m8[ms]"),
}


@pytest.mark.filterwarnings("ignore:Column 'x' holds numbers")
@pytest.mark.parametrize("seed, disguise", list(enumerate(DISGUISES)))
def test_messy_frames_give_their_known_risk(seed, disguise):
    step, copies = [1.0, 1e-3][seed % 2], [1, 3][seed // 2 % 2]
    rng = np.random.default_rng(seed)
    z, kind = (rng.normal(size=4000) / step).round() * step, rng.choice(["a", "b", "c"], 4000)
    risk = expit(2 * z.clip(-0.5) - 4 + (kind == "b"))
    y, rows = rng.random(4000) < risk, np.arange(4000).repeat(copies)
    frame = pd.DataFrame({"x": DISGUISES[disguise](z), "kind": kind})
    model = DCLClassifier(random_state=0).fit(frame.iloc[rows], y[rows])
    found = model.predict_proba(frame)[:, 1]
    assert np.abs(found - risk).mean() < 0.025 and abs(found.mean() - risk.mean()) < 0.015
    retyped = frame.astype({"kind": "category", "x": object})
    assert_allclose(model.predict_proba(retyped)[:, 1], found, atol=1e-5)
    other_unit = pd.DataFrame({"x": z.clip(-0.5) * 3600, "kind": np.char.upper(kind)})
    again = DCLClassifier(random_state=0).fit(other_unit, y).predict_proba(other_unit)[:, 1]
    assert np.abs(again - found).mean() < 0.025


@pytest.mark.parametrize("code", [-999, 9999])
def test_a_sentinel_is_read_as_a_gap_with_a_flag_of_its_own(code):
    X = np.c_[SIGNAL, np.where(NOISE > 0.5, np.nan, np.arange(len(SIGNAL)) % 7)]
    coded = np.nan_to_num(X, nan=code)
    readers = [quick().fit(own, RARE).net_.reader for own in (X, coded)]
    assert readers[1].features.sentinels[1] == code
    assert_allclose(
        *(r.features(torch.tensor(x)) for r, x in zip(readers, (X, coded), strict=True)), atol=1e-5
    )
