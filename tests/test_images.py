"""Images in every form, and the backbones that read them."""

import struct
import weakref
import zlib

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.torch import save_file
from samples import as_files, blobs, each_estimator, each_neural, output, pictures, quick
from sklearn.model_selection import GridSearchCV
from torch import nn
from torch.utils.data import Dataset, TensorDataset
from torchvision.transforms import v2

from skimbal import CostSensitiveSVC, DCLClassifier
from skimbal._inputs import ImageReader
from skimbal._inputs._items import decode, picture_shape
from skimbal._training._augment import shift
from skimbal.backbones import PackedMLP
from skimbal.datasets import lazy_rows


def every_form(X, y, folder):
    np.save(folder / "X.npy", X)
    paths = as_files(X, folder)
    first = X.transpose(0, 3, 1, 2)
    dataset = TensorDataset(torch.tensor(first) / 255, torch.tensor(y))
    return [
        *(
            first,
            X / 255,
            X.astype(float),
            (first / 255).astype("f4"),
            torch.tensor(first),
            list(X),
        ),
        *(np.load(folder / "X.npy", "r"), [Image.fromarray(image) for image in X], paths),
        *(np.array(paths, dtype=str), pd.Series(map(str, paths)), pd.DataFrame({"file": paths})),
        *(dataset, lazy_rows(dataset)),
    ]


@each_estimator
def test_every_form_gives_one_result(cls, tmp_path):
    X, y = pictures((9, 5))
    model = quick(cls).fit(X, y)
    expected = output(model, X)
    for same in every_form(X, y, tmp_path):
        assert_array_equal(output(model, same), expected)
        assert_array_equal(output(quick(cls).fit(same, y), same), expected)


def test_every_form_goes_through_a_search(tmp_path):
    (X, y), model = pictures(), quick(backbone="linear", max_epochs=1)
    search = GridSearchCV(model, {"lr": [0.01]}, cv=2, scoring="neg_log_loss", refit=False)
    scores = [search.fit(same, y).best_score_ for same in every_form(X, y, tmp_path)]
    assert np.isfinite(scores[0]) and len(set(scores)) == 1


def test_files_beyond_the_cache_give_the_same_model(tmp_path):
    X, y = pictures((40, 20), (200, 200))
    paths, settings = as_files(X, tmp_path), {"backbone": "linear", "batch_size": 8}
    small = quick(cache_size=0.5, **settings).fit(paths, y)
    assert_array_equal(output(small, paths), output(quick(**settings).fit(X, y), X))
    assert small.net_.reader.open(paths, cache_bytes=2**19).cache.nbytes <= 2**19


def test_a_lazy_dataset_is_never_held_whole():
    class Counting(Dataset):
        def __init__(self):
            self.alive, self.most = weakref.WeakValueDictionary(), 0

        def __len__(self):
            return 300

        def __getitem__(self, i):
            image = np.full((160, 160), i % 251, dtype=np.uint8)
            self.alive[id(image)] = image
            self.most = max(self.most, len(self.alive))
            return image, i % 2

    dataset = Counting()
    model = quick(backbone="linear", max_epochs=1)
    GridSearchCV(model, {"lr": [0.01]}, cv=2).fit(lazy_rows(dataset), np.arange(300) % 2)
    assert 0 < dataset.most < 100


def test_files_are_read_as_a_person_sees_them(tmp_path):
    rgb = np.zeros((16, 24, 3), dtype=np.uint8)
    rgb[:8], rgb[8:, :8] = (255, 0, 0), (255, 255, 255)
    image, exif = Image.fromarray(rgb), Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    image.convert("P").save(tmp_path / "palette.gif")
    image.convert("CMYK").save(tmp_path / "café.TIF")
    clear = np.dstack([rgb, np.full((16, 24), 255, np.uint8)])
    clear[8:, :8] = 0
    Image.fromarray(clear).save(tmp_path / "clear.PNG")
    for path in tmp_path.iterdir():
        assert_array_equal(decode(path, (3, 16, 24)), rgb)
    Image.fromarray(rgb[..., 0].astype(np.uint16) * 128).save(tmp_path / "deep.png")
    assert_array_equal(
        decode(tmp_path / "deep.png", (3, 16, 24))[..., 2], rgb[..., 0] * np.uint16(128)
    )

    image.convert("L").resize((50, 9)).save(tmp_path / "grey.JPG")
    paths = sorted(tmp_path.iterdir())
    model = quick().fit(paths, [0, 1] * 3)
    assert model.net_.reader.shape == (3, 16, 24)
    assert np.isfinite(model.predict_proba(paths)).all()


def test_large_images_are_shrunk():
    reader = ImageReader.for_data(np.zeros((1, 600, 300, 3), np.uint8), None, shrink=True)
    assert reader.open(np.zeros((1, 600, 300, 3), np.uint8)).take(np.arange(1)).shape == (
        1,
        3,
        256,
        128,
    )


@pytest.mark.parametrize("fault", ["truncated", "missing", "huge", "text"])
def test_a_bad_file_is_named(fault, tmp_path):
    X, y = pictures()
    paths = as_files(X, tmp_path)
    data = paths[5].read_bytes()
    head = data[12:16] + struct.pack(">II", 60_000, 60_000) + data[24:29]
    huge = data[:12] + head + struct.pack(">I", zlib.crc32(head)) + data[33:]
    paths[5].unlink()
    if fault != "missing":
        paths[5].write_bytes({"truncated": data[:150], "huge": huge, "text": b"hello"}[fault])
    with pytest.raises((ValueError, FileNotFoundError), match=r"5\.png"):
        quick().fit(paths, y)


def test_a_lone_path_and_a_gap_among_paths_are_explained(tmp_path):
    X, y = pictures(shape=(12, 10))
    paths = as_files(X, tmp_path)
    with pytest.raises(ValueError, match=r"single text, path.*load_image_folder"):
        quick().fit(tmp_path, y)
    with pytest.raises(ValueError, match="Row 31 of X is not an image: None"):
        quick().fit([*paths[:-1], None], y)


@each_estimator
def test_other_ranges_and_shapes_are_refused(cls):
    X, y = pictures()
    model = quick(cls).fit(X / 255, y)
    for match, other in {
        r"values in \[0, 239\], but the fit had values in \[0, 0.93": X.astype(float),
        r"values in \[-": (X - X.mean()) / X.std(),
        "1 channels, but the fit had 3": X[..., :1],
        "12 x 9 pixels, but the fit had 12 x 10": X[:, :, :9],
        "holds a table, but the fit had images": X.reshape(len(X), -1),
        "NaN": X * np.nan,
    }.items():
        with pytest.raises(ValueError, match=match):
            output(model, other)
    with pytest.raises(ValueError, match="Scale them the same way"):
        output(quick(cls).fit(X.astype(float), y), X / 255)


def test_svc_reads_pixels():
    assert CostSensitiveSVC().fit(*pictures()).score(*pictures(seed=1)) == 1


def test_the_default_learns_a_rare_class_of_images():
    model = DCLClassifier(random_state=0).fit(*pictures((60, 6), (6, 4)))
    assert model.score(*pictures((20, 20), (6, 4), seed=1)) > 0.9


class Viewing(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.convolution = nn.Conv2d(3, width, 3)

    def forward(self, x):
        return self.convolution(x).view(len(x), -1)


@pytest.mark.parametrize(
    "backbone",
    [
        "mlp",
        "linear",
        "cnn",
        "deepid2",
        "resnet10t",
        "torchvision/shufflenet_v2_x0_5",
        Viewing,
        Viewing(),
    ],
    ids=str,
)
def test_backbones_train(backbone):
    X, y = pictures((6, 3), (32, 32, 3))
    model = quick(backbone=backbone, pretrained=False, max_epochs=1).fit(X, y)
    assert model.transform(X).shape == (9, len(model.get_feature_names_out()))


def test_wrong_backbones_are_explained():
    for match, backbone in {
        "needs images": "cnn",
        "grey or RGB": "resnet18",
        r"\(n, 5\)": Viewing(),
    }.items():
        with pytest.raises(ValueError, match=match):
            quick(backbone=backbone).fit(*blobs())
    with pytest.raises(ValueError, match="got 'resnet19'"):
        quick(backbone="resnet19").fit(*pictures())


def test_a_failed_download_says_what_to_do(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(OSError, match=r"no route.*local file.*pretrained=False"):
        quick().fit(*pictures((3, 3), (48, 48, 3)))


def test_local_weights_whose_first_levels_stay_frozen(tmp_path):
    weights = timm.create_model("resnet18").state_dict()
    save_file(weights, tmp_path / "w.safetensors")
    model = quick(
        backbone="resnet18", pretrained=tmp_path / "w.safetensors", backbone__frozen_levels=2
    )
    model.fit(*pictures((3, 3), (48, 48, 3)))
    found = model.net_.module_.backbone[0].network.state_dict()
    assert torch.equal(found["layer1.1.conv2.weight"], weights["layer1.1.conv2.weight"])
    assert not torch.equal(found["layer2.0.bn2.weight"], weights["layer2.0.bn2.weight"])
    with pytest.raises(ValueError, match="for another network"):
        quick(backbone="resnet34", pretrained=tmp_path / "w.safetensors").fit(*pictures())


def test_mirroring_is_left_out_when_it_would_swap_classes():
    from skimbal._base._images import mirror_keeps_classes
    from skimbal._training import Rows

    def verdict(X, y):
        reader = ImageReader.for_data(X, None, shrink=True)
        rows = Rows.of(reader, reader.open(X))
        rows.codes = y[:, None]
        return mirror_keeps_classes(rows)

    top_or_bottom, y = pictures((20, 20), (6, 6))
    assert verdict(top_or_bottom, y)
    assert not verdict(top_or_bottom.transpose(0, 2, 1), y)


@each_neural
def test_augmentation_sees_only_training_batches(cls):
    seen = []

    def augment(batch):
        seen.append(len(batch))
        return v2.RandomHorizontalFlip()(batch)

    X, y = pictures()
    model = quick(cls, augment=augment).fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    assert_array_equal(output(model, X), output(model, X))
    assert sum(seen) == 2 * 16


def test_shift_matches_padding_and_cropping():
    x = torch.rand(20, 2, 10, 10)
    padded = nn.functional.pad(x, (2, 2, 2, 2), mode="replicate")
    places = set()
    for image, moved in zip(padded, shift(x, share=0.2, flip=True), strict=True):
        crops = [image[:, i : i + 10, j : j + 10] for i in range(5) for j in range(5)]
        matches = [torch.equal(moved, crop) for crop in crops + [c.flip(2) for c in crops]]
        places.add(matches.index(True))
    assert len(places) > 10


def test_a_users_layers_stay_as_they_were_written():
    class ByNumber(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))

        def forward(self, x):
            return self.layers[0](x) + self.layers(x)

    X, y = pictures((400, 112))
    model = quick(backbone=ByNumber(), precision="float32").fit(X, y)
    assert_allclose(output(model, X)[:511], output(model, X[:511]), atol=1e-3)
    plain = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2))
    assert repr(quick(backbone=plain).fit(*pictures()).net_.module_.backbone[0]) == repr(plain)


def test_a_list_may_mix_kinds_sizes_and_layouts():
    X, y = pictures()
    model = quick().fit(X / 255, y)
    forms = [np.array, lambda x: x / 255, lambda x: x.transpose(2, 0, 1), Image.fromarray]
    mixed = [forms[i // 3 % 4](image) for i, image in enumerate(X)]
    assert_allclose(output(model, mixed), output(model, X), atol=1e-5)


def test_large_files_are_decoded_in_threads_and_in_order(tmp_path):
    X, y = pictures((5, 4), shape=(130, 130, 3))
    model = quick(backbone="linear").fit(X, y)
    assert_array_equal(output(model, as_files(X, tmp_path)), output(model, X))


def test_packed_members_match_separate_networks():
    packed, x = PackedMLP(4, n_members=3, continuous=[1, 3], hidden=(5, 6)), torch.randn(7, 4)
    for member, found in enumerate(packed(x)):
        pairs = zip(packed.frequency[member, 0], packed.phase[member, 0], strict=True)
        h = torch.cat([x, *(torch.sin(x[:, [1, 3]] * f + p) / 2 for f, p in pairs)], dim=1)
        for layer in packed.layers:
            h = (h @ layer.weight[member] + layer.bias[member]).relu()
        torch.testing.assert_close(found, h)


def test_one_image_on_another_scale_is_refused_in_a_list():
    X, y = pictures()
    model = quick().fit(X.astype(float), y)
    images = list(X.astype(float))
    images[5] = images[5] / 255
    with pytest.raises(ValueError, match="Scale them the same way"):
        output(model, images)


@pytest.mark.parametrize(
    "suffix, dtype, shape",
    [
        ("png", "u2", (12, 10)),
        ("tif", "i2", (12, 10)),
        ("tif", "f4", (12, 10)),
        ("png", "u2", (12, 10, 3)),
        ("tif", "u2", (12, 10, 3)),
    ],
)
def test_deep_files_keep_their_depth(suffix, dtype, shape, tmp_path):
    X, y = pictures((70, 20), shape)
    X = (X.astype(int) // 3 + (-1085 if dtype == "i2" else 1000)).astype(dtype)
    paths = [tmp_path / f"{i}.{suffix}" for i in range(len(X))]
    for image, path in zip(X, paths, strict=True):
        imagecodecs.imwrite(path, image)
    from_files, from_arrays = (
        quick(backbone="linear", max_epochs=5, batch_size=8).fit(same, y) for same in (paths, X)
    )
    assert_array_equal(output(from_files, X), output(from_arrays, paths))
    assert from_files.score(paths, y) > 0.95


def test_tiff_pages_bands_and_rotation(tmp_path):
    X, y = pictures(shape=(12, 10, 4))
    paths = [tmp_path / f"{i}.tif" for i in range(len(X))]
    for image, path in zip(X, paths, strict=True):
        Image.fromarray(image).save(path)
    model = quick(input_shape=(12, 10, 4)).fit(paths, y)
    assert_array_equal(output(model, paths), output(quick().fit(X, y), X))
    first, second = (Image.fromarray(image[..., :3]) for image in X[:2])
    first.save(paths[0], save_all=True, append_images=[second])
    with pytest.raises(ValueError, match=r"0\.tif.*2 pages"):
        model.predict(paths)
    first.rotate(90, expand=True).save(paths[0], tiffinfo={0x0112: 6})
    assert picture_shape(paths[0]) == (3, 12, 10)
    assert_array_equal(decode(paths[0], (3, 12, 10)), X[0, ..., :3])


@pytest.mark.parametrize("kind", [np.uint8, float])
def test_a_dark_image_is_read_alike_in_any_batch(kind):
    X, y = pictures()
    X[y == 1] //= 130
    model = quick(precision="float32").fit(X.astype(kind), y)
    assert_allclose(output(model, X[y == 1].astype(float)), output(model, X)[y == 1], atol=1e-4)
    assert_allclose(output(model, X[y == 1] / 1.1), output(model, X / 1.1)[y == 1], atol=1e-4)


def write_all(images, folder, suffix):
    paths = [folder / f"{i}.{suffix}" for i in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        imagecodecs.imwrite(path, image)
    return paths


@pytest.mark.parametrize("odd", [0, 3])  # of 130 files, the first is probed and the fourth is not
@pytest.mark.parametrize("most_are_deep", [True, False])
def test_a_file_of_another_depth_is_named(odd, most_are_deep, tmp_path):
    X, y = pictures((100, 30), (12, 10))
    usual, other = (X.astype("u2") + 1000, X) if most_are_deep else (X, X.astype("u2") + 1000)
    paths = write_all([*usual[:odd], other[odd], *usual[odd + 1 :]], tmp_path, "png")
    with pytest.raises(ValueError, match=rf"-bit.*\W{odd}\.png"):
        quick().fit(paths, y)


def test_depths_mix_where_both_use_their_range(tmp_path):
    X, y = pictures(shape=(12, 10))
    paths = write_all([X[0], *(X[1:].astype("u2") * 257)], tmp_path, "png")
    model = quick().fit(paths, y)
    assert_array_equal(output(model, paths), output(model, X.astype("u2") * 257))


@pytest.mark.parametrize("offset, step", [(288, 0.02), (20, 0.02), (-14, 0.01), (0, 1e-5)])
def test_a_narrow_band_of_floats_keeps_its_contrast(offset, step):
    (X, y), (X_test, y_test) = (pictures((70, 20), (12, 10), seed) for seed in (0, 1))
    model = quick(backbone="linear", max_epochs=5, batch_size=8).fit(offset + step * X, y)
    assert model.score(offset + step * X_test, y_test) > 0.95
    with pytest.raises(ValueError, match="Scale them the same way"):
        model.predict(offset + 273 + step * X_test)


def test_one_float_file_leaves_the_others_as_they_are(tmp_path, monkeypatch):
    """Rows are joined from several threads here, and from several chunks on the way to a GPU."""
    X, _ = pictures((5, 4), (130, 130))
    paths = write_all([*X[:-1], (X[-1] / 255).astype("f4")], tmp_path, "tif")
    reader, rows = ImageReader.for_data(paths, None, shrink=True), np.arange(len(X))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**34, 2**34))
    source = reader.open(paths)
    source.chunk_rows = 4
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "to", lambda tensor, device: tensor)
        on_card = source.to(torch.device("cuda"))
    for same in source, on_card:
        assert_allclose(reader.transform(same.take(rows))[:, 0], X / 255, atol=1e-6)
