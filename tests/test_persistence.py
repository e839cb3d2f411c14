"""Saving, loading and pickling."""

import json
import os
import pickle
import re
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import skops.io
import torch
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from samples import (
    blobs,
    described,
    each_estimator,
    each_neural,
    output,
    pictures,
    quick,
    small_module,
)
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    StratifiedKFold,
    TunedThresholdClassifierCV,
)
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)
from skorch.callbacks import EarlyStopping, LRScheduler

import skimbal
from skimbal import ABNZeroShotClassifier, CostSensitiveSVC, TripletFeatureExtractor
from skimbal.persistence._file import _checksum

VERSION_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skimbal"


def reloaded(model, path, **options):
    skimbal.save(model, path)
    return skimbal.load(path, **options)


def through_skops(model):
    data = skops.io.dumps(model)
    names = skops.io.get_untrusted_types(data=data)
    assert [name.rpartition(".")[2] for name in names] == [type(model).__name__]
    return skops.io.loads(data, trusted=names)


@each_estimator
@pytest.mark.parametrize("data", [blobs, pictures])
def test_every_way_of_storing_keeps_the_model(cls, data, path):
    X, y = data()
    model = quick(cls).fit(X, np.array(["né", "$x$"])[y])
    state = torch.get_rng_state()
    copies = [reloaded(model, path), pickle.loads(pickle.dumps(model)), through_skops(model)]
    assert torch.equal(state, torch.get_rng_state())
    joblib.dump(model, path)
    for same in [*copies, joblib.load(path)]:
        assert_array_equal(output(same, X), output(model, X))
        assert_array_equal(same.classes_, model.classes_)
        assert same.get_params() == model.get_params()
        assert list(getattr(same, "history_", [])) == list(getattr(model, "history_", []))


def test_parameters_survive_and_refit_to_the_same_model(path):
    X, y = blobs()
    frame = pd.DataFrame({"x": X[:, 1], "kind": np.where(X[:, 0] > 2, "big", None)})
    model = quick(
        loss_scheduler="composite",
        loss_scheduler__p=0.6,
        optimizer=torch.optim.RMSprop,
        optimizer__alpha=0.9,
        loss="focal",
        loss__gamma=1.0,
        cost_matrix=pd.DataFrame([[0, 1], [9, 0]]),
        prior=pd.Series([0.7, 0.3]),
        callbacks=[
            EarlyStopping(),
            ("lr", LRScheduler(torch.optim.lr_scheduler.StepLR, step_size=1)),
        ],
    ).fit(frame, y)
    loaded = reloaded(model, path)
    assert_array_equal(loaded.predict(frame), model.predict(frame))
    assert_array_equal(output(clone(loaded).fit(frame, y), frame), output(model, frame))
    assert len(loaded.set_params(warm_start=True).fit(frame, y).history_) == 4


def test_a_zero_shot_model_still_learns_new_classes(path):
    X, y, table = described()
    model = quick(ABNZeroShotClassifier, class_attributes=pd.DataFrame(table[:18])).fit(
        X[y < 16], y[y < 16]
    )
    models = model, reloaded(model, path), through_skops(model)
    first, *others = (m.with_classes({19: table[19]}).predict_proba(X) for m in models)
    assert_array_equal(others, [first] * 2)


def test_pipelines_with_other_libraries_steps(path):
    X, y = blobs()
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.where(X[:, 2] > 0, "up", "down")})
    columns = make_column_transformer((SimpleImputer(), ["a", "b"]), (OneHotEncoder(), ["c"]))
    steps = (
        columns,
        StandardScaler(),
        SMOTE(random_state=0),
        quick(TripletFeatureExtractor),
        CostSensitiveSVC(),
    )
    pipeline = make_pipeline(*steps).fit(frame, y)
    assert_array_equal(output(reloaded(pipeline, path), frame), output(pipeline, frame))
    with pytest.raises(TypeError, match="cannot store"):
        skimbal.save(
            make_pipeline(FunctionTransformer(lambda X: X), CostSensitiveSVC()).fit(X, y), path
        )
    assert len(skimbal.load(path)) == 5


@pytest.mark.parametrize("solver", ["smo", "sgd"])
def test_a_sparse_svm(solver, path):
    X, y = blobs(width=40)
    X = sparse.csr_array(X * (X > 2))
    model = CostSensitiveSVC(solver=solver).fit(X, y)
    assert_array_equal(output(reloaded(model, path), X), output(model, X))


@each_neural
def test_a_users_module_is_passed_in(cls, path):
    X, y = blobs()
    model = quick(cls, backbone=small_module(norm=True)).fit(X, y)
    with pytest.raises(ValueError, match="your own module, a Sequential"):
        reloaded(model, path)
    with pytest.raises(ValueError, match="does not match"):
        skimbal.load(path, backbone=small_module())
    assert_array_equal(
        output(skimbal.load(path, backbone=small_module(norm=True)), X), output(model, X)
    )


def test_training_code_is_left_out_and_asked_for_again(path):
    X, y = blobs()
    model = quick(augment=lambda batch: batch).fit(X, y)
    loaded = reloaded(model, path)
    assert_array_equal(output(loaded, X), output(model, X))
    with pytest.raises(ValueError, match="augment, which is code and was not saved"):
        loaded.fit(X, y)


def test_loading_a_pretrained_model_downloads_nothing(path, small_vit):
    X, y = pictures((3, 3), (48, 48, 3))
    model = quick(max_epochs=1).fit(X, y)
    assert_array_equal(output(reloaded(model, path), X), output(model, X))
    assert small_vit == [True, False]


@each_neural
def test_a_file_is_the_size_of_the_weights_and_holds_no_rows(cls, path):
    X, y = blobs((3000, 300), width=40)
    model = quick(cls).fit(X, y)
    skimbal.save(model, path)
    weights = sum(tensor.nbytes for tensor in model.net_.module_.state_dict().values())
    members = model._stack.each_member() if hasattr(model, "_stack") else ()
    weights += sum(array.nbytes for member in members for array in member.arrays.values())
    weights += len(pickle.dumps(getattr(model, "_novelty", None)))
    for content in (path.read_bytes(), pickle.dumps(model)):
        assert len(content) < 1.1 * weights + 30_000 + 30 * len(X)  # a row takes 160 bytes
        assert not any(row.tobytes() in content for row in X[::10])


def rewrite(path, **changes):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | changes
    arrays = safetensors.numpy.load(path.read_bytes())
    metadata["sha256"] = _checksum(metadata["model"], arrays)
    path.write_bytes(safetensors.numpy.save(arrays, metadata))


def test_damaged_foreign_and_newer_files_are_explained(path):
    skimbal.save(quick().fit(*blobs()), path)
    whole = path.read_bytes()
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for content in (
        whole[:-100],
        whole[:50],
        b"",
        flipped,
        pickle.dumps([1]),
        safetensors.numpy.save({}),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.skimbal' is damaged"):
            skimbal.load(path)
    path.write_bytes(whole)
    for kind in ("object", "constant", "peer"):
        rewrite(
            path,
            version="1" if kind == "peer" else "2",
            model=json.dumps([kind, "subprocess.Popen", *[["dict"]] * (kind != "constant")]),
        )
        with pytest.raises(ValueError, match="does not build"):
            skimbal.load(path)
    rewrite(path, version="4")
    with pytest.raises(ValueError, match="Upgrade skimbal"):
        skimbal.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    model = quick().fit(*blobs())
    skimbal.save(model, path)
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        skimbal.save(quick(), path)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        skimbal.save(model.set_params(prior="empirical"), path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


@pytest.mark.parametrize("name", ["dcl", "dcl_images", "triplet", "svc", "abn"])
def test_version_1_files_open(name):
    """These files are what users have stored. Never write them again."""
    record = json.loads((VERSION_1 / f"{name}.json").read_text())
    X = pd.DataFrame(record["X"]) if isinstance(record["X"], dict) else np.array(record["X"])
    model = skimbal.load(VERSION_1 / f"{name}.skimbal")
    assert_allclose(output(model, X), record["output"], atol=1e-4)
    assert clone(model).get_params().keys() == model.get_params().keys()


@pytest.mark.parametrize(
    "file",
    sorted(
        f
        for name in ("format_1_more", "format_2", "format_3")
        for f in VERSION_1.with_name(name).glob("*.json")
    ),
    ids=lambda f: f"{f.parent.name}/{f.stem}",
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_released_files_open_and_save_again(file, path):
    record = json.loads(file.read_text())
    X = record["X"]
    if isinstance(X, list):
        X = np.array(X, dtype=record["dtype"])
    elif "columns" in X:
        X = pd.DataFrame(**X).astype(dict.fromkeys(record.get("dates", []), "datetime64[us]"))
    else:
        X = sparse.csr_array((X["values"], tuple(X["at"])), shape=X["shape"])
    model = skimbal.load(file.with_suffix(".skimbal"), backbone=small_module())
    for same in model, reloaded(model, path, backbone=small_module()):
        for method, expected in record["outputs"].items():
            check = (
                assert_array_equal if method == "predict" else partial(assert_allclose, atol=1e-4)
            )
            check(getattr(same, method)(X), expected)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(SelectKBest(k=3), SplineTransformer(), model),
        lambda model: make_pipeline(
            make_column_transformer(
                (StandardScaler(), make_column_selector(dtype_include="number"))
            ),
            model,
        ),
        lambda model: TunedThresholdClassifierCV(model, cv=2),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: GridSearchCV(
            make_pipeline(SMOTE(), model),
            {"dclclassifier__sampling_scheduler": ["auto", skimbal.schedulers.Convex()]},
            cv=StratifiedKFold(2),
            scoring=skimbal.metrics.mean_balanced_accuracy_scorer,
        ),
    ],
)
def test_scikit_learns_wrappers_are_stored_by_skops(wrap, path):
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = wrap(quick()).fit(frame, y)
    assert_array_equal(reloaded(model, path).predict_proba(frame), model.predict_proba(frame))
    assert not re.search(rb"skimbal\._|_training|ClassifierNetwork", path.read_bytes())


def test_a_file_cannot_have_skops_build_a_function_of_its_choice(path):
    data = np.frombuffer(skops.io.dumps(FunctionTransformer(os.getcwd)), dtype=np.uint8)
    model = json.dumps(["skops", ["array", "0"], ["list"]])
    metadata = {"format": "skimbal", "version": "2", "model": model}
    metadata["sha256"] = _checksum(model, {"0": data})
    path.write_bytes(safetensors.numpy.save({"0": data}, metadata))
    with pytest.raises(ValueError, match=r"getcwd.*does not build"):
        skimbal.load(path)


def test_metadata_requests_are_kept(path):
    X, y = blobs()
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        model = CostSensitiveSVC().set_fit_request(sample_weight="cost")
        pipeline = make_pipeline(scaler, model).fit(X, y, cost=1.0 + 9 * y)
    for same in reloaded(model, path), through_skops(model), pickle.loads(pickle.dumps(model)):
        assert same.get_metadata_routing().fit.requests["sample_weight"] == "cost"
    loaded = reloaded(pipeline, path)
    with config_context(enable_metadata_routing=True):
        refitted = clone(loaded).fit(X, y, cost=1.0 + 9 * y)
    assert_array_equal(output(refitted, X), output(pipeline, X))


def test_a_search_that_routes_groups_is_saved(path):
    X, y = blobs()
    with config_context(enable_metadata_routing=True):
        model = CostSensitiveSVC().set_fit_request(groups=True)
        search = GridSearchCV(model, {"C": np.array([1.0, 3.0])}, cv=GroupKFold(2))
        search.fit(X, y, groups=np.arange(len(y)) % 6)
    assert_array_equal(output(reloaded(search, path), X), output(search, X))


@pytest.mark.parametrize(
    "select",
    [
        lambda frame: frame.columns[:2],
        lambda frame: frame.dtypes == np.float32,
        lambda frame: make_column_selector(dtype_include=np.number),
        lambda frame: make_column_selector(dtype_exclude=[object, "string", bool]),
    ],
)
def test_every_way_of_selecting_columns_is_saved(select, path):
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abcde")).assign(kind="x")
    columns = make_column_transformer((StandardScaler(), select(frame)))
    model = make_pipeline(columns, CostSensitiveSVC()).fit(frame, y)
    loaded = reloaded(model, path)
    for same in loaded, clone(loaded).fit(frame, y):
        assert_array_equal(output(same, frame), output(model, frame))


class MyScaler(StandardScaler):
    pass


def after(function):
    return make_pipeline(FunctionTransformer(function), CostSensitiveSVC())


@pytest.mark.parametrize(
    "name, build",
    {
        "MyScaler": lambda X: make_pipeline(MyScaler(), CostSensitiveSVC()),
        "StandardScaler.transform": lambda X: after(StandardScaler().fit(X).transform),
        "ndarray.__add__": lambda X: after(np.ones(5).__add__),
        "DataFrame.add": lambda X: after(pd.DataFrame(X).add),
    }.items(),
)
def test_code_is_refused_by_name_and_nothing_is_written(name, build, path):
    X, y = blobs()
    model = build(X).fit(X, y)
    with pytest.raises(TypeError, match=f"cannot store .*{name}"):
        skimbal.save(model, path)
    assert not list(path.parent.iterdir())


def test_a_module_that_only_training_uses_is_not_asked_for(path):
    X, y = blobs()
    model = quick(augment=torch.nn.Dropout(0.1)).fit(X, y)
    assert_array_equal(output(reloaded(model, path), X), output(model, X))


def test_a_description_of_over_100_megabytes_loads(path):
    X, y = blobs()
    model = CostSensitiveSVC().fit(X, y)
    model.note = "x" * 101_000_000  # as long as thousands of classes' embeddings in a dict
    assert reloaded(model, path).note == model.note


def test_a_frame_among_the_parameters_keeps_its_types(path):
    X, y, table = described(8, n_each=10)
    frame = pd.DataFrame(table / 2).add_prefix("a").assign(class_id=range(1, 9)).rename_axis("row")
    model = quick(ABNZeroShotClassifier, class_attributes=frame, n_rehearsals=0).fit(X, y + 1)
    pd.testing.assert_frame_equal(reloaded(model, path).class_attributes, frame)
