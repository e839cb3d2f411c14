"""One known signal in many spellings: each is learned, exported and kept private alike."""

from functools import cache

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from samples import pictures, quick
from sklearn.metrics import average_precision_score

import skimbal

pytestmark = pytest.mark.filterwarnings("ignore:The columns .* are ignored")

N, N_TRAINING = 3000, 2000
RNG = np.random.default_rng(0)
AMOUNT = RNG.lognormal(7, 1, N).round(2)
DAY = pd.Series(pd.Timestamp("2019-01-01") + pd.to_timedelta(RNG.integers(0, 1826, N), "D"))
SHOP = RNG.integers(0, 24, N)
RARE = ((AMOUNT > 7000) | (DAY.dt.month == 12) | (SHOP == 10)).to_numpy()
PEOPLE = [f"{a:03}-{b:02}-{c:04}" for a, b, c in RNG.integers(1, [900, 100, 10_000], (N, 3))]
GERMAN = str.maketrans(",.", ".,")

AMOUNTS = [
    float,
    str,
    "${:,.2f}".format,
    "{:.2f} kg".format,
    lambda amount: f"{amount:,.2f} €".translate(GERMAN),
    lambda amount: f"CHF {amount:,.2f}".replace(",", "'"),
]
DAYS = [None, "%Y-%m-%d", "%d-%b-%y", "%m/%d/%y 00:00", "%d.%m.%Y", "%B %d, %Y"]
SHOPS = [
    "Shop {}".format,
    "3.{}".format,
    "4.{}.10".format,
    lambda shop: f"{shop * 3701:05}",
    lambda shop: str(10**17 + shop),
    lambda shop: f"{'<>'[shop % 2]}{shop // 2}",
]
CONTAINERS = [
    lambda frame: frame,
    lambda frame: frame.astype(object),
    lambda frame: frame.astype({"shop": "category"}),
    lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    pa.Table.from_pandas,
    pl.from_pandas,
]


def spelled(amounts, days, shops):
    return pd.DataFrame(
        {
            "amount": list(map(amounts, AMOUNT)),
            "day": DAY if days is None else DAY.dt.strftime(days),
            "shop": list(map(shops, SHOP)),
            "person": PEOPLE,
        }
    )


def fit_and_rank(frame, container, rows, weights):
    model = quick(n_members=2, max_epochs=8)
    model.fit(container(frame.iloc[rows].reset_index(drop=True)), RARE[rows], weights)
    risk = model.predict_proba(container(frame))[:, 1]
    return model, risk, average_precision_score(RARE[N_TRAINING:], risk[N_TRAINING:])


@cache
def clean_precision():
    frame = spelled(AMOUNTS[0], DAYS[0], SHOPS[0])
    return fit_and_rank(frame, CONTAINERS[0], np.arange(N_TRAINING), None)[2]


def served(model, folder, inputs):
    """Return the exported model's risk. ``inputs`` has each column as numbers, text or both."""
    skimbal.export_onnx(model, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    feed = {}
    for own in session.get_inputs():
        values = np.array(inputs[own.name].tolist(), object if "string" in own.type else float)
        feed[own.name] = values.reshape(len(values), -1)
    return session.run(["probabilities"], feed)[0][:, 1]


def seconds(times):
    return (times - pd.Timestamp("1970-01-01", tz=times.dt.tz and "UTC")).dt.total_seconds()


@pytest.mark.parametrize("case", range(6))
def test_every_spelling_ranks_like_the_clean_one(case, tmp_path):
    rng = np.random.default_rng(0)  # each spelling of each part comes up once
    amounts, days, shops, container = (
        choices[rng.permutation(6)[case]] for choices in (AMOUNTS, DAYS, SHOPS, CONTAINERS)
    )
    frame, rows, weights = spelled(amounts, days, shops), np.arange(N_TRAINING), None
    repeats = np.where(RARE, 6, rng.integers(1, 4, N))[rows]
    if case % 3 == 1:
        rows = rows.repeat(repeats)
    elif case % 3 == 2:
        weights = repeats
    model, risk, precision = fit_and_rank(frame, container, rows, weights)
    assert precision > clean_precision() - 0.03 > 0.9
    skimbal.save(model, tmp_path / "model")
    if case % 2:  # exporting is slow
        inputs = frame.assign(amount=AMOUNT, day=seconds(DAY))
        assert_allclose(served(model, tmp_path, inputs), risk, atol=1e-3)
    files = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not any(person.encode() in files for person in np.array(PEOPLE)[RARE])


def test_a_graph_reads_strings_as_python_does(tmp_path):
    known = ["travel", "São Paulo", "7", "1", "Aa", "AA", "Straße", "a.b (c)", ""]
    known += [f"shop {i}" for i in range(280)]
    kinds = np.where(np.arange(N) % 2, np.arange(N) // 2 % 289, np.arange(N) // 2 % 9)
    ages = np.array([*map(str, range(18, 60)), *["refused", "", "<18"] * 4], dtype=object)
    frame = pd.DataFrame({"kind": np.array(known)[kinds], "age": RNG.choice(ages, N), "x": AMOUNT})
    model = quick(n_members=1).fit(frame, (kinds % 2 == 0) | (frame.age == "refused"))
    asked = ["travel ", "\tTRAVEL\xa0", "são Paulo", "SA\u0303O PAULO", "7.0", "007", "True", "Aa "]
    asked += ["aa", " AA", "STRASSE", "straße", "A.B (C)", "axb (c)", " ", "SHOP 279", "new", "17"]
    ages = ["33", " 41.5", "Refused ", "", "<18", "<17", ">=70", "1e1", "n/a"] * 2
    new = pd.DataFrame({"kind": asked, "age": ages, "x": 900.0})
    with pytest.warns(UserWarning, match="read as its bound"):
        expected = model.predict_proba(new)[:, 1]
    assert_allclose(served(model, tmp_path, new), expected, atol=1e-5)


def test_a_graph_has_clocks_vectors_codes_and_forgotten_text(tmp_path):
    instants = (DAY + pd.to_timedelta(RNG.integers(0, 1440, N), "min")).dt.tz_localize("UTC")
    hours = SHOP % 3 * 5
    own_clock = (instants + pd.to_timedelta(hours, "h")).dt.strftime("%Y-%m-%d %H:%M+")
    frame = pd.DataFrame(
        {
            "zoned": instants.dt.tz_convert("America/New_York").mask(SHOP == 0),
            "local": own_clock + [f"{hour:02}:00" for hour in hours],
            "closed": DAY.dt.strftime("%Y-%m-%d").mask(SHOP == 1, "never"),
            "vector": list(RNG.normal(size=(N, 3))),
            "zip": np.where(SHOP == 2, np.nan, 10_007 + 997 * SHOP),
            "note": [f"a long note on case {i}" for i in range(N)],
        }
    )
    model = quick(n_members=1).fit(frame, RARE)
    for text in model.net_.reader.texts:
        text.rule.forget()
    inputs = frame.assign(zoned=seconds(frame.zoned), local=seconds(instants))
    inputs["local.utc_offset"] = hours * 3600
    inputs["closed"] = seconds(DAY.mask(SHOP == 1))
    inputs["closed.text"] = frame.closed
    assert_allclose(served(model, tmp_path, inputs), model.predict_proba(frame)[:, 1], atol=1e-4)


def test_a_graph_resizes_images(tmp_path):
    X, y = pictures()
    model = quick(precision="float32", max_epochs=10).fit(X, y)
    skimbal.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for size in (47, 61), (7, 9):
        photos = [Image.fromarray(image).resize(size, Image.Resampling.NEAREST) for image in X]
        (found,) = session.run(["probabilities"], {"X": np.stack(photos)})
        assert_allclose(found, model.predict_proba(photos), atol=0.02)
