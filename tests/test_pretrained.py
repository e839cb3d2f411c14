"""Pretrained networks, frozen and tuned."""

import re

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import save_file
from samples import NEURAL, as_files, each_neural, output, pictures, quick
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_sample_images
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from torch import nn

import skimbal
from skimbal import CostSensitiveSVC, DCLClassifier, PretrainedFeatures, TripletFeatureExtractor
from skimbal._defaults import Summary, defaults
from skimbal.backbones import FOUNDATION_MODEL, NamedBackbone
from skimbal.backbones._pooling import OddPatches, grid_means

X, Y = pictures((30, 10), (36, 48, 3))


@pytest.mark.downloads
def test_five_photographs_are_enough():
    """This downloads the default weights."""
    rng, photos = np.random.default_rng(0), load_sample_images().images

    def crops(sizes):
        y = np.repeat([0, 1], sizes)
        corners = rng.integers([100, 150], [220, 330], (len(y), 2))
        grey = [
            photos[c][i : i + 96, j : j + 96].mean(2) for c, (i, j) in zip(y, corners, strict=True)
        ]
        return np.array(grey).astype(np.uint8), y

    model = DCLClassifier(random_state=0).fit(*crops((25, 5)))
    assert model.config_.backbone == FOUNDATION_MODEL and model.score(*crops((10, 10))) >= 0.9


@each_neural
@pytest.mark.parametrize("grey", [False, True])
def test_the_default_sees_each_image_once_and_is_saved_whole(
    cls, grey, small_vit, monkeypatch, tmp_path
):
    images, seen, maps = X[..., 0] if grey else X, [], NamedBackbone.maps
    monkeypatch.setattr(NamedBackbone, "maps", lambda self, x: seen.append(len(x)) or maps(self, x))
    model = cls(random_state=0).fit(images, Y)
    assert sum(seen) == 2 + 2 * len(Y)  # blank rows find the widths, and a sample fits the pooling
    assert not hasattr(model, "predict") or model.score(images, Y) > 0.9
    skimbal.save(model, tmp_path / "model")
    assert_array_equal(output(skimbal.load(tmp_path / "model"), images), output(model, images))
    assert small_vit == [True, False]


@pytest.mark.parametrize(
    "shape, n_rows, alignment, expected",
    [
        ((1, 28, 28), 100, 0.0, "cnn"),
        ((7, 64, 64), 100, 0.0, "cnn"),
        ((1, 32, 32), 100, 0.5, FOUNDATION_MODEL),
        ((3, 64, 64), 10_000, 0.05, FOUNDATION_MODEL),
        ((3, 64, 64), 10_000, 0.5, "resnet18.a1_in1k"),
    ],
)
def test_the_choice_of_network_follows_the_data(shape, n_rows, alignment, expected):
    sizes = dict.fromkeys(["n_rows", "n_independent", "epoch_length"], n_rows)
    images = Summary(
        shape=shape, sizes=[2], class_rows=[n_rows - 9, 9], alignment=alignment, **sizes
    )
    assert defaults(images, DCLClassifier()._request()).backbone == expected


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "name, options",
    [
        ("timm/test_vit", {}),
        ("hf-hub:timm/vit_small_patch14_dinov2.lvd142m", {"frozen_levels": 2}),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 12, "depths": (1, 1, 1, 1)}),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 12, "depths": (1, 1, 1, 1), "n_levels": 2}),
        ("test_convnext", {"n_levels": 3, "frozen_levels": 1}),
        ("test_efficientnet", {}),
    ],
)
def test_each_family_learns_at_the_size_asked(name, options, frozen, small_vit):
    options = {f"backbone__{key}": value for key, value in {"size": 64, **options}.items()}
    model = quick(backbone=name, max_epochs=16, batch_size=4, freeze_epochs=16 * frozen, **options)

    def tinted(X, y):  # the weights are random, and those see colour but hardly position
        return X // (1 + np.eye(3, dtype=np.uint8)[y, None, None]), y

    assert model.fit(*tinted(X, Y)).score(*tinted(*pictures((20, 20), (36, 48, 3), seed=1))) > 0.85
    height, width = model.net_.module_.backbone[0].size
    assert 56 <= height <= 70 < width <= 96
    assert frozen or model.config_.head_lr >= 1e-3


def test_features_are_channels_and_no_classifier_stays():
    swin = NamedBackbone("swin_tiny_patch4_window7_224", (3, 64, 64), False, 64, 2, embed_dim=6)
    assert swin(torch.rand(2, 3, 64, 64)).shape == (2, 12, 1, 1)
    assert NamedBackbone("squeezenet1_1", (3, 64, 64), False)(torch.rand(2, 3, 64, 64)).shape == (
        2,
        512,
    )


def test_a_local_file_serves_a_transformer_at_another_size(small_vit, tmp_path):
    weights = timm.create_model(FOUNDATION_MODEL).state_dict()
    save_file(weights, tmp_path / "w.safetensors")
    model = quick(pretrained=tmp_path / "w.safetensors").fit(X, Y)
    assert torch.equal(model.net_.module_.backbone[0].network.cls_token, weights["cls_token"])
    assert not any(small_vit)


def test_shrinking_photographs_fourfold_is_a_warning(small_vit):
    with pytest.warns(UserWarning, match="1200 x 1600 pixels are shrunk"):
        quick().fit(*pictures((2, 2), (1200, 1600)))


def test_a_search_computes_pretrained_features_once_for_each_fold(small_vit, tmp_path):
    pipeline = make_pipeline(
        PretrainedFeatures(), CostSensitiveSVC(), memory=str(tmp_path / "cache")
    )
    search = GridSearchCV(pipeline, {"costsensitivesvc__C": [1, 3, 10]}, cv=2).fit(
        as_files(X, tmp_path), Y
    )
    assert search.best_score_ > 0.9 and sum(small_vit) == 3
    features = search.best_estimator_[0].transform(X)
    assert_allclose(np.linalg.norm(features, axis=1), 1, atol=1e-5)
    assert len(search.best_estimator_[0].get_feature_names_out()) == features.shape[1]
    skimbal.save(search.best_estimator_, tmp_path / "model")
    assert_array_equal(skimbal.load(tmp_path / "model")[0].transform(X), features)
    with pytest.raises(ValueError, match="X is a table"):
        PretrainedFeatures().fit(np.eye(5))


def test_one_odd_patch_decides_the_pooled_features():
    maps, odd = (
        torch.randn(50, 6, 8, 8) * torch.tensor([0.2, 3, 3, 3, 3, 3]).view(6, 1, 1),
        OddPatches(6),
    )
    odd.fit(maps)
    maps[:, 0, 3, 5] = 3  # small beside the other channels, and far from its own
    assert odd(maps)[:, 0].mean() > 2.4 > 0.1 > maps[:, 0].mean()


def test_products_resize_and_pool_as_torch_does():
    x = torch.rand(2, 3, 20, 30)
    backbone = NamedBackbone("test_resnet", (3, 20, 30), False, 46, normalise=False)
    slow = nn.functional.interpolate(x, (46, 69), mode="bicubic", antialias=True)
    torch.testing.assert_close(backbone._prepare(x), slow)
    torch.testing.assert_close(grid_means(x, 7), nn.functional.adaptive_avg_pool2d(x, 7))


def test_fit_transform_sees_each_image_once(small_vit, monkeypatch):
    X, y = pictures((150, 50), (32, 32, 3))
    X, y, seen, forward = np.r_[X, X[:5]], np.r_[y, y[:5]], [], NamedBackbone.forward
    monkeypatch.setattr(NamedBackbone, "forward", lambda *a: seen.append(len(a[1])) or forward(*a))
    model = quick(TripletFeatureExtractor, backbone__size=28, precision="float32")
    features = model.fit_transform(X, y)
    assert 200 <= sum(seen) < 210
    assert_allclose(features, model.transform(X), atol=1e-2)  # held-out scores differ a little


def test_frozen_features_find_new_identities(small_vit):
    rng, y = np.random.default_rng(0), np.arange(100).repeat(2)
    colours = rng.integers(0, 200, (100, 2, 2, 3)).repeat(16, 1).repeat(16, 2)
    X = (colours[y] + rng.integers(0, 50, (200, 32, 32, 3))).astype(np.uint8)
    model = TripletFeatureExtractor(class_pull=0, random_state=0).set_params(backbone__size=28)
    features = model.fit(X[:160], y[:160]).transform(X[160:])
    nearest = (features @ features.T - 2 * np.eye(40)).argmax(1)
    assert model.config_.n_members == 1 and (nearest == np.arange(40) ^ 1).mean() > 0.9


@pytest.mark.parametrize("cls", [PretrainedFeatures, *NEURAL])
def test_a_column_of_paths_gives_named_features(cls, small_vit, tmp_path):
    images, y = pictures((4, 4), (32, 32, 3))
    frame = pd.DataFrame({"photo": as_files(images, tmp_path), "age": range(8)}, index=range(5, 13))
    step = cls(size=28) if cls is PretrainedFeatures else quick(cls, backbone="linear")
    columns = make_column_transformer((step, ["photo"]), remainder="passthrough")
    features = columns.set_output(transform="pandas").fit_transform(frame, y)
    assert features.columns.tolist() == columns.get_feature_names_out().tolist()
    assert features.index.equals(frame.index) and features.notna().all(axis=None)


@pytest.mark.parametrize("name", ["googlenet", "inception_v3"])
def test_inceptions_are_the_same_downloaded_from_a_file_and_saved(name, monkeypatch, tmp_path):
    torch.manual_seed(0)
    network = torchvision.models.get_model(name, init_weights=False)
    for layer in network.modules():  # so that the last layers still depend on the image
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    weights = network.state_dict()
    torch.save(weights, tmp_path / "w.pth")
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *a, **k: weights)
    model = PretrainedFeatures(backbone=f"torchvision/{name}", size=80, precision="float32")
    expected = model.fit(X[:2]).transform(X[:2])
    skimbal.save(model, tmp_path / "model")
    assert_array_equal(skimbal.load(tmp_path / "model").transform(X[:2]), expected)
    assert model.backbone_.train()(torch.rand(2, 3, 36, 48)).shape == expected.shape
    model.set_params(pretrained=tmp_path / "w.pth")
    assert_array_equal(model.fit(X[:2]).transform(X[:2]), expected)


@pytest.mark.parametrize(
    "name, options",
    [
        ("swin_tiny_patch4_window7_224", {"embed_dim": 12, "depths": (1, 1, 1, 1)}),
        ("resmlp_12_224", {}),
        ("test_convnext", {"n_levels": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning:timm")
def test_local_weights_serve_small_images(name, options, tmp_path):
    own = {key: value for key, value in options.items() if key != "n_levels"}
    weights = timm.create_model(name, **own).state_dict()
    save_file(weights, tmp_path / "w.safetensors")
    options = {f"backbone__{key}": value for key, value in options.items()}
    model = quick(backbone=name, pretrained=tmp_path / "w.safetensors", freeze_epochs=2, **options)
    images, y = pictures((2, 2), (36, 48, 3))
    expected = output(model.set_params(precision="float32").fit(images, y), images)
    skimbal.save(model, tmp_path / "model")
    assert_array_equal(output(skimbal.load(tmp_path / "model"), images), expected)
    first = next(value for value in weights.values() if value.ndim == 4)
    assert first.numpy().tobytes() in (tmp_path / "model").read_bytes()


def test_the_file_that_an_offline_fit_asks_for_is_taken(monkeypatch, tmp_path):
    """Many aligned images get a ResNet, and not the usual transformer."""
    create = timm.create_model

    def offline(name, pretrained=False, **options):
        if pretrained and "state_dict" not in options.get("pretrained_cfg_overlay", {}):
            raise ConnectionError("no route")
        return create(name, pretrained, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    images, y = pictures((4950, 50), (32, 32))
    model = quick(max_epochs=1, n_members=1, backbone__size=16, backbone__n_levels=2)
    with pytest.raises(OSError, match="local file") as error:
        model.fit(images, y)
    name = re.search("weights of '(.*?)'", str(error.value))[1]
    save_file(create(name).state_dict(), tmp_path / "w.safetensors")
    model.set_params(pretrained=tmp_path / "w.safetensors").fit(images, y)
    assert model.config_.backbone == name


def test_a_fault_in_building_is_not_called_a_failed_download():
    with pytest.raises(RuntimeError, match="No pretrained weights exist") as error:
        quick(backbone="mobilenetv2_035").fit(X, Y)
    assert "download" not in str(error.value)


def test_a_saved_mnasnet_loads(tmp_path):
    model = PretrainedFeatures(backbone="torchvision/mnasnet0_5", pretrained=False, size=32)
    skimbal.save(model.fit(X[:2]), tmp_path / "model")
    assert_array_equal(skimbal.load(tmp_path / "model").transform(X[:2]), model.transform(X[:2]))
