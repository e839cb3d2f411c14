"""Samplers."""

import numpy as np
import pytest
import torch
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import NearMiss
from imblearn.utils.estimator_checks import estimator_checks_generator
from numpy.testing import assert_array_equal
from samples import as_files, pictures, quick
from sklearn.base import clone
from torch.utils.data import TensorDataset

from skimbal import samplers
from skimbal.losses import target_counts

CHOOSERS = [samplers.RandomOverSampler, samplers.RandomUnderSampler, samplers.CurriculumSampler]


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("name", samplers.__all__)
def test_imblearns_checks(name):
    checks = list(estimator_checks_generator(getattr(samplers, name)(random_state=0)))
    assert len(checks) > 10
    for estimator, check in checks:
        check(estimator)


@pytest.mark.parametrize("cls", CHOOSERS)
def test_images_of_any_kind_are_balanced(cls, tmp_path):
    X, y = pictures()
    paths, sampler = as_files(X, tmp_path), cls(random_state=0)
    for kind in (X, torch.tensor(X), paths):
        rows, labels = sampler.fit_resample(kind, y)
        assert type(rows) is type(kind) and labels.mean() == 0.5
        assert_array_equal(rows, np.asarray(kind)[sampler.sample_indices_])
    kinds = X, paths, TensorDataset(torch.tensor(X))
    first, *others = (
        make_pipeline(clone(sampler), quick()).fit(k, y).predict_proba(k) for k in kinds
    )
    assert_array_equal(others, [first] * 2)


@pytest.mark.parametrize("cls", CHOOSERS)
def test_several_attributes_get_closer_to_balance(cls):
    rng = np.random.default_rng(0)
    y = np.where(rng.random((2000, 3)) < 0.05, np.nan, rng.random((2000, 3)) < [0.02, 0.05, 0.1])
    with pytest.raises(ValueError, match="multi_attribute=True"):
        cls().fit_resample(y, y)
    numbers, labels = cls(multi_attribute=True, random_state=0).fit_resample(np.arange(2000), y)
    assert_array_equal(labels, y[numbers])
    assert (np.nanmean(labels, axis=0) > 1.5 * np.nanmean(y, axis=0)).all()
    assert set(np.flatnonzero(y[:, 0] == 1)) <= set(numbers)


@pytest.mark.parametrize("progress", [0, 0.4, 1])
def test_the_curriculum_sampler_gives_dcls_distribution(progress):
    y = np.repeat([0, 1, 2], [900, 90, 10])
    _, labels = samplers.CurriculumSampler(progress=progress, scheduler="linear").fit_resample(
        y[:, None], y
    )
    wanted = target_counts(torch.tensor([900.0, 90, 10]), 1 - progress)
    assert np.bincount(labels) == pytest.approx((1000 * wanted / wanted.sum()).tolist(), abs=0.51)


def test_smote_on_bytes_does_not_wrap():
    X, y = pictures()
    more, labels = samplers.ImageSampler(random_state=0).fit_resample(X, y)
    assert more.dtype == np.uint8 and labels.mean() == 0.5
    assert (X[y == 1].min(0) <= more[labels == 1]).all() and (
        more[labels == 1] <= X[y == 1].max(0)
    ).all()
    chooser = samplers.ImageSampler(NearMiss())
    assert torch.equal(
        chooser.fit_resample(torch.tensor(X), y)[0], torch.tensor(X[chooser.sample_indices_])
    )
