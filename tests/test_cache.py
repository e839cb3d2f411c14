"""With a cache folder, a frozen network sees each image and text once."""

import pytest
from numpy.testing import assert_allclose
from samples import pictures, quick
from sentence_models import save_tiny_model
from sklearn.model_selection import GridSearchCV
from test_novelty import messages
from timm.models.vision_transformer import VisionTransformer

from skimbal import ABNZeroShotClassifier, PretrainedFeatures
from skimbal.backbones import SentenceEncoder


@pytest.fixture
def encoded(monkeypatch):
    """Lists the texts and the images, but for blank ones, that reach a network."""
    seen, encode, run = [], SentenceEncoder.encode, VisionTransformer.forward_intermediates

    def of_texts(self, texts, *rest):
        seen.extend(texts)
        return encode(self, texts, *rest)

    def of_images(self, x, *rest, **options):
        seen.extend(image.numpy().tobytes() for image in x if image[0].std() > 1e-3)
        return run(self, x, *rest, **options)

    monkeypatch.setattr(SentenceEncoder, "encode", of_texts)
    monkeypatch.setattr(VisionTransformer, "forward_intermediates", of_images)
    return seen


@pytest.mark.parametrize(
    "data", [messages(45), pictures((12, 8), (32, 32, 3))], ids=["text", "images"]
)
def test_a_search_encodes_each_row_once(data, encoded, small_vit, tiny_encoder, tmp_path):
    model = quick(ABNZeroShotClassifier, text_encoder=tiny_encoder, cache_dir=tmp_path / "new")
    search = GridSearchCV(model, {"hidden": ["linear", "magnitude"]}, cv=2, error_score="raise")
    search.fit(*data)
    assert len(encoded) == len(set(encoded)) == len(data[1])


def test_a_cache_changes_no_features_and_keeps_networks_apart(small_vit, tiny_encoder, tmp_path):
    images, texts = pictures((6, 2), (32, 32, 3))[0], messages(8)[0]
    other = save_tiny_model(tmp_path / "other", "roberta")
    cases = [(images, {"size": 28}), (images, {"size": 56}), (images[::-1], {"size": 56})]
    cases += [(texts, {"text_encoder": tiny_encoder}), (texts, {"text_encoder": other})]
    for X, params in cases:
        model = PretrainedFeatures(precision="float32", **params).fit(X)
        expected = model.transform(X)
        assert_allclose(model.set_params(cache_dir=tmp_path).transform(X), expected, atol=2e-3)
