"""A wide frame's numbers are read in one step, with the result of reading them one by one."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from skimbal import DCLClassifier


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 70))).add_prefix("x").astype({"x1": "float32"})
    X.loc[::5, "x2"] = np.nan
    X.insert(3, "colour", rng.choice(["red", "green", "blue"], len(X)))
    X = X.assign(visits=rng.poisson(9, len(X)), code=rng.integers(3, size=len(X)), new=X.x4 > 0)
    model = DCLClassifier(max_epochs=1, blend=None, column_types={"code": "category"})
    return model.set_params(random_state=0).fit(X, X.x0 > 1), X


@pytest.mark.parametrize("n_rows", [1, 120])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pd.DataFrame.convert_dtypes])
def test_a_wide_frame_reads_as_its_cells_do(fitted, convert, n_rows):
    model, X = fitted
    cell_by_cell = model.predict_proba(X[:n_rows].astype(object))
    assert_allclose(model.predict_proba(convert(X[:n_rows])), cell_by_cell, atol=1e-9)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_infinity_in_a_wide_frame_is_named(fitted, convert):
    model, X = fitted
    with pytest.raises(ValueError, match="Column 'x50' contains infinity"):
        model.predict(convert(X.assign(x50=np.inf)))
