import os
from types import SimpleNamespace

import matplotlib
import pytest
import torch
from hypothesis import settings

# The hub's client overflows on a timeout of weeks, which some hosts set to mean none.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"
matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already share the cores
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(1)
    threadpool_limits(1)


@pytest.fixture(scope="session", autouse=True)
def default_text_encoder():
    """Makes "auto" mean no sentence encoder, and gives the real default's name."""
    from skimbal._base import _neural

    name, _neural.DEFAULT_TEXT_ENCODER = _neural.DEFAULT_TEXT_ENCODER, None
    return name


@pytest.fixture(autouse=True)
def real_encoder_if_marked(request, default_text_encoder, monkeypatch):
    if request.node.get_closest_marker("downloads"):
        monkeypatch.setattr("skimbal._base._neural.DEFAULT_TEXT_ENCODER", default_text_encoder)


@pytest.fixture
def card(monkeypatch):
    """Gives the real GPU if there is one, and otherwise plugs in a pretend one."""
    from pretend_gpu import PretendCard

    if torch.cuda.is_available():
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # to compare with the CPU
        yield SimpleNamespace(is_real=True)
        return
    pretend = PretendCard()
    pretend.plug_in()
    yield pretend
    pretend.unplug()


@pytest.fixture
def small_vit(monkeypatch):
    """Gives a tiny, random DINOv2 in place of a download, and lists who asked for weights."""
    import timm

    create, asked = timm.create_model, []

    def offline(name, pretrained=False, **options):
        is_local = "state_dict" in options.get("pretrained_cfg_overlay", {})
        if not is_local:
            options.pop("pretrained_cfg_overlay", None)
        asked.append(pretrained and not is_local)
        tiny = {"embed_dim": 24, "depth": 4, "init_values": 1.0} if "dinov2" in name else {}
        return create(name, is_local, **tiny | options)

    monkeypatch.setattr(timm, "create_model", offline)
    return asked


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """Gives the folder of a tiny, random sentence encoder: 32 wide, with a window of 32 tokens."""
    from sentence_models import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny_encoder"))
