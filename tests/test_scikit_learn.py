"""The estimators as scikit-learn and imbalanced-learn use them."""

import inspect
import re
import subprocess
import sys

import imblearn.over_sampling
import imblearn.pipeline
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from samples import ALL, blobs, each_estimator, each_neural, output, pictures, quick
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.utils import estimator_checks as checks
from skorch.callbacks import EarlyStopping, LRScheduler

import skimbal
from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor

# These checks fit many times, and ask nothing of how well a model has learned.
BRIEF = re.compile(
    "estimator_sparse|not_an_array|dtypes|transformer_general|pipeline_consistency|fit_idempotent"
)


@pytest.mark.filterwarnings("default")
@checks.parametrize_with_checks([cls() for cls in ALL])
def test_estimator_checks(estimator, check):
    if BRIEF.search(check.func.__name__) and "max_epochs" in estimator.get_params():
        estimator = clone(estimator).set_params(max_epochs=2)
    check(estimator)


@each_estimator
def test_column_names(cls):
    checks.check_dataframe_column_names_consistency(cls.__name__, quick(cls))


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@each_neural
@pytest.mark.parametrize(
    "check",
    [
        checks.check_get_feature_names_out_error,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_set_output_transform_polars,
    ],
)
def test_output_names(cls, check):
    check(cls.__name__, quick(cls))


@each_estimator
def test_docstring_lists_the_signature(cls):
    section = cls.__doc__.split("Parameters\n")[1].split("Attributes\n")[0]
    documented = re.findall(r"^\s*(\w+) : .*default=(.+)$", section, flags=re.MULTILINE)
    defaults = {name: p.default for name, p in inspect.signature(cls).parameters.items()}
    assert {name: eval(default) for name, default in documented} == defaults


def test_nested_options_work_on_names_and_survive_clone():
    model = DCLClassifier().set_params(
        loss_scheduler="composite",
        loss_scheduler__p=0.6,
        optimizer="sgd",
        optimizer__momentum=0.5,
        backbone__hidden=(7,),
        loss="focal",
        loss__gamma=1.0,
    )
    twin = clone(model).set_params(max_epochs=3, n_members=1).fit(*blobs())
    assert twin.get_params()["loss_scheduler__p"] == 0.6
    assert twin.net_.optimizer_.param_groups[0]["momentum"] == 0.5
    assert twin.net_.module_.backbone.n_out == 7
    assert twin.history_[:, "loss_curriculum"] == pytest.approx([1.1, 0.6, 0.1])
    with pytest.raises(ValueError, match="loss_scheduler is None"):
        DCLClassifier().set_params(loss_scheduler__p=0.5)


def test_clone_keeps_a_callbacks_keywords():
    model = clone(DCLClassifier(callbacks=[LRScheduler("StepLR", step_size=2)]))
    assert model.callbacks[0].step_size == 2


def test_parallel_search_agrees_with_serial_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = [
        {"sampling_scheduler": ["convex", "concave"]},
        {"loss_scheduler": ["composite"], "loss_scheduler__p": [0.3, 0.6]},
    ]
    model = quick(max_epochs=6, callbacks=[EarlyStopping(patience=2)])
    serial, parallel = (
        GridSearchCV(model, grid, cv=2, n_jobs=n, scoring="neg_log_loss", error_score="raise")
        .fit(*blobs())
        .cv_results_["mean_test_score"]
        for n in (1, 2)
    )
    assert_allclose(serial, parallel, rtol=1e-4)
    assert len(set(serial)) == 4
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("sampler", ["SMOTE", "RandomOverSampler"])
def test_samplers_stand_before_or_between_the_steps(sampler, place):
    steps = [("feat", quick(TripletFeatureExtractor, max_epochs=20)), ("svm", CostSensitiveSVC())]
    steps.insert(place, ("sample", getattr(imblearn.over_sampling, sampler)(random_state=0)))
    assert imblearn.pipeline.Pipeline(steps).fit(*blobs()).score(*blobs(seed=1)) > 0.85


def test_flat_images_go_through_smote():
    (X, y), (X_test, y_test) = pictures(), pictures(seed=1)
    model = quick(input_shape=(12, 10, 3), max_epochs=15, batch_size=16)
    pipeline = imblearn.pipeline.make_pipeline(imblearn.over_sampling.SMOTE(random_state=0), model)
    pipeline.fit(X.reshape(len(X), -1).astype(float), y)
    assert pipeline.score(X_test.reshape(len(X), -1), y_test) > 0.9


@each_estimator
def test_sample_weight_routes_through_pipeline_and_search(cls):
    X, y = blobs()
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    with sklearn.config_context(enable_metadata_routing=True):
        model = quick(cls).set_fit_request(sample_weight=True)
        search = GridSearchCV(
            Pipeline([("model", model)]),
            {"model__random_state": [0]},
            cv=StratifiedKFold(2),
            scoring=lambda *_: 0,
        )
        search.fit(X, y, sample_weight=weights)
    repeated = quick(cls).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(output(search.best_estimator_[0], X), output(repeated, X), rtol=1e-7)


def test_svc_gets_probabilities_from_calibration():
    X, y = blobs()
    proba = CalibratedClassifierCV(CostSensitiveSVC(), cv=3).fit(X, y).predict_proba(X)
    assert proba[y == 1, 1].mean() > 0.6 > 0.1 > proba[y == 0, 1].mean()


@each_estimator
def test_a_failed_fit_keeps_the_last_one(cls):
    X, y = blobs()
    model = quick(cls).fit(X, y)
    before = output(model, X)
    with pytest.raises(ValueError, match="1 class"):
        model.fit(X[:, :3], np.zeros(len(y)))
    assert_allclose(output(model, X), before)


def test_import_is_light_and_clone_does_not_start_cuda():
    script = """
import sys, skimbal
assert "torch" not in sys.modules
from sklearn.base import clone
for name in skimbal.__all__[:6]:
    clone(getattr(skimbal, name)())
import torch
assert not torch.cuda.is_initialized()
assert not {"timm", "numba", "matplotlib", "torchvision"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(getattr(skimbal, name) is not None for name in dir(skimbal))


def test_with_a_prior_predictions_are_rounded_probabilities():
    checks.check_classifier_multioutput(
        "DCLClassifier", DCLClassifier(prior="balanced", random_state=0)
    )
