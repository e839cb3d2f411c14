"""Every choice that depends on the data. One recipe serves all data sets of a kind.

Limits here say what is affordable. Which of the affordable members count is left to held-out rows.
"""

import math
from dataclasses import replace
from typing import cast

import numpy as np
from torch import nn

from skimbal._defaults._facts import Request, Summary
from skimbal._params import Configured, or_auto, unpack
from skimbal._training import TrainConfig, sets_learning_rate
from skimbal.backbones import FOUNDATION_MODEL, holds_resnet, pretrained_size, resolve_backbone
from skimbal.schedulers import SchedulerLike, get_scheduler

# Tables. Up to the first size one is small; from the second, a binary target can teach wide layers.
_SMALL, _LARGE = 15_000, 200_000
# Wider ones get no periodic features, which would multiply the first layer's work.
_MOST_PERIODIC = 128
# In narrower ones, screening would hardly move a column's weight.
_WIDEST_UNSCREENED = 48
# The most that trees can afford, and that the discriminant can.
_TREE_ATTRIBUTES, _TREE_CLASSES, _TREE_FEATURES, _TREE_VALUES = 4, 64, 1024, 2**26
_DISCRIMINANT_FEATURES = 2048

# Images. Pretrained networks have nothing to say about smaller ones than this.
_SMALLEST_SIDE = 32
# Pretrained filters expect larger features than small images have, so those are enlarged.
_TUNED_SIDE = 96
# With this many small images that are aligned like portraits, training beats frozen features.
_MANY_PORTRAITS, _ALIGNED = 5000, 0.2
# "auto" tunes pretrained weights for at most this many epochs.
_LONGEST_TUNING = 8
# What each method takes from a frozen network.
_POOLING = {"dcl": "defects", "triplet": "details", "zero_shot": "summary"}

# Triplets. Networks share the output's columns, and each needs at least this many.
_NARROWEST_MEMBER = 4
# Classes are identities if this many have a pair of rows, and the usual one has at most so many.
_FEWEST_IDENTITIES, _MOST_IDENTITY_ROWS = 64, 20


def defaults(data: Summary, request: Request) -> TrainConfig:
    """Return a fit's settings, but for its seed."""
    config = _backbone(data, request, TrainConfig(device=str(request.device)))
    config = replace(config, precision=_precision(data, request, config))
    if request.method == "zero_shot":
        return _zero_shot(data, request, config)
    config = replace(config, retrieval=_is_retrieval(data, request))
    if config.frozen:
        config = _frozen_recipe(data, config)
    elif not data.is_images:
        config = _table_recipe(data, config)
    else:
        config = _image_recipe(data, config)
    if config.backbone == "mlp":
        config = _mlp(data, request, config)
    config = _ensemble(data, request, config)
    config = _overruled(request, replace(config, members=_members(data, request, config)))
    if request.method == "dcl":
        return _curriculum(data, request, config)
    return _triplets(request, config)


def with_learning_rate(config: TrainConfig, backbone: nn.Module) -> TrainConfig:
    """Settle a learning rate that is relative to a pretrained backbone, once that is loaded."""
    if not config.relative_lr:
        return config
    if config.frozen:  # each feature has a variance of about 1
        lr = min(0.01, config.lr / cast(int, backbone.n_out))
        return replace(config, lr=lr, relative_lr=False)
    # The size of the weights differs tenfold between releases of one network.
    sizes = [float(p.detach().square().mean().sqrt()) for p in backbone.parameters() if p.ndim > 1]
    normalised = any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules())
    lr = config.lr * float(np.median(sizes or [0.1])) * (1 if normalised else 0.1)
    return replace(
        config, lr=lr, head_lr=config.head_lr and max(lr, config.head_lr), relative_lr=False
    )


def suits_pretrained(shape: tuple[int, ...]) -> bool:
    """Say whether images of this shape are like those that pretrained networks know."""
    return shape[0] in (1, 3) and min(shape[1:]) >= _SMALLEST_SIDE


def _backbone(data: Summary, request: Request, config: TrainConfig) -> TrainConfig:
    zero_shot, given = request.method == "zero_shot", unpack(request.backbone)[1]
    backbone = _automatic_backbone(data, request) if request.is_backbone_automatic else None
    weights = "auto" if data.has_photographs else request.pretrained  # which are then for those
    name, options, pretrained, named = resolve_backbone(backbone or request.backbone, weights)
    frozen = False
    if named and pretrained and not data.is_table:
        keeps_weights = zero_shot or (backbone is not None and name == FOUNDATION_MODEL)
        n_frozen = or_auto(request.freeze_epochs, math.inf if keeps_weights else 0)
        frozen = n_frozen >= or_auto(request.max_epochs, _LONGEST_TUNING)
        options = {"size": max(min(data.shape[1:]), _TUNED_SIDE)} | options
        options = {"normalise": not data.standardised} | options
    if frozen:
        size = pretrained_size(data.shape, request.device)
        options |= {"size": size, "pooling": _POOLING[request.method]} | given
    if name == "mlp" and len(data.continuous) <= _MOST_PERIODIC:
        options = {"continuous": data.continuous} | options
    return replace(
        config, backbone=name, backbone_options=options, pretrained=pretrained, frozen=frozen
    )


def _automatic_backbone(data: Summary, request: Request) -> Configured:
    zero_shot, options = request.method == "zero_shot", unpack(request.backbone)[1]
    if data.is_table:
        return Configured("linear" if zero_shot and not options else "mlp", **options)
    sides, automatic = data.shape[1:], request.pretrained == "auto"
    if not request.pretrained or (automatic and not suits_pretrained(data.shape)):
        return Configured("cnn", **options)
    portraits = data.alignment > _ALIGNED and min(sides) <= _TUNED_SIDE
    portraits = portraits and data.n_rows >= _MANY_PORTRAITS and not zero_shot
    if portraits and (automatic or holds_resnet(request.pretrained)):
        # The early, general filters stay. The last stage would see only 3 x 3 cells, and costs a
        # third of the time; keeping where features are, on a coarse grid, does better.
        options = {"frozen_levels": 2, "n_levels": 4, "grid": 3} | options
        return Configured("resnet18.a1_in1k", **options)
    return Configured(FOUNDATION_MODEL, **options)


def _precision(data: Summary, request: Request, config: TrainConfig) -> str:
    """Train in bfloat16 where the products are large enough to gain by it."""
    is_ours = request.is_backbone_automatic and config.backbone == "mlp"
    large = data.is_images or (is_ours and _mlp_width(data) >= 256)
    return or_auto(
        request.precision, "bfloat16" if large and request.has_fast_bfloat16 else "float32"
    )


def _table_size(data: Summary) -> int:
    """Measure how much a table has to teach: its rows times the choices in a row."""
    return data.n_independent * (max(data.sizes) - 1) * min(len(data.sizes), 2)


def _mlp_width(data: Summary) -> int:
    """Return the width of the hidden layers: small tables are learned best by narrow ones."""
    size, n_outputs = _table_size(data), sum(data.sizes) - len(data.sizes)
    if max(data.sizes) > 64 and data.n_independent < 50 * max(data.sizes):
        return 128  # too few rows a class to teach wide ones
    if n_outputs > 64 or (n_outputs > 1 and size > _LARGE):
        return 256
    return 64 if size < (_LARGE if n_outputs == 1 else _SMALL) and n_outputs <= 8 else 128


def _mlp(data: Summary, request: Request, config: TrainConfig) -> TrainConfig:
    """Shape the MLP. A large table can afford to resolve each column more finely."""
    width, n_continuous = _mlp_width(data), max(len(data.continuous), 1)
    fine = data.n_independent >= _SMALL and n_continuous <= 32
    options: dict[str, object] = {"hidden": [width, width]}
    if config.retrieval:  # depth and periodic features would learn the identities by heart
        options = {"hidden": [2 * request.n_components + 128], "n_frequencies": 0}
        config = replace(config, augment=None)  # and swapped values would change them
    elif fine and width > 64:
        options.update(n_frequencies=min(16, 256 // n_continuous), max_frequency=30.0)
    elif data.sizes == [2]:  # trees resolve its columns too
        options.update(n_frequencies=4 if fine else 2, max_frequency=8.0 if fine else 3.5)
    if request.is_backbone_automatic and _is_screened(data):
        options["gated"] = True
    return replace(config, backbone_options=options | config.backbone_options)


def _is_screened(data: Summary) -> bool:
    """Say whether a table is wide, and its target simple enough for a few columns to decide it."""
    simple = len(data.sizes) <= _TREE_ATTRIBUTES and max(data.sizes) <= 10
    return data.is_table and simple and data.shape[0] > _WIDEST_UNSCREENED


def _table_recipe(data: Summary, config: TrainConfig) -> TrainConfig:
    """Several short, noisy, averaged runs that each leave out a fold."""
    steps = np.clip(300 * math.sqrt(_table_size(data) / 3000), 300, 4000)
    if max(data.sizes) > 64:  # a discriminant learns each class's few rows sooner
        steps = min(steps, max(300, data.n_independent // 40))
    small, narrow = _table_size(data) < _SMALL, _mlp_width(data) == 64
    n_epochs = 10 if steps < 1000 else 20
    if narrow and data.sizes == [2]:  # more steps would only fit the noise
        steps, n_epochs = 0.7 * steps, 6
    all_rows = 2 ** math.ceil(math.log2(data.n_independent))
    batch_size = int(np.clip(all_rows, 32, 128 if small else 256))
    packed = config.backbone in ("mlp", "linear")
    return replace(
        config,
        batch_size=batch_size,
        lr=0.01 if packed and data.shape[0] <= 256 else 0.003,
        weight_decay=0.01,
        max_epochs=n_epochs,
        epoch_size=round(steps / n_epochs) * batch_size,
        augment="swap" if config.backbone == "mlp" else None,
        n_members=(8 if small and narrow else 4) if packed else 1,
        averaging=0.97,
        patience=n_epochs // 3,
        screened=_is_screened(data),
    )


def _frozen_recipe(data: Summary, config: TrainConfig) -> TrainConfig:
    """Train heads on a frozen backbone's features."""
    batch_size = int(np.clip(data.n_independent // 8, 16, 128))
    return replace(
        config,
        batch_size=batch_size,
        lr=2.0,
        relative_lr=True,
        weight_decay=0.01,
        max_epochs=6,
        epoch_size=batch_size * int(np.clip(data.n_independent // batch_size, 25, 200)),
        n_members=8 if data.n_independent < 3000 else 4,
        averaging=0.97,
        patience=3,
    )


def _image_recipe(data: Summary, config: TrainConfig) -> TrainConfig:
    """Enough passes to converge, with augmentation that keeps rare rows from being memorised."""
    if config.pretrained:
        return replace(
            config,
            batch_size=32,
            lr=0.02,
            relative_lr=True,
            head_lr=1e-3,
            weight_decay=0.05,
            max_epochs=int(np.clip(round(80_000 / data.n_rows), 3, _LONGEST_TUNING)),
            epoch_size=max(data.epoch_length, 256),
            augment="shift+flip" if data.mirrors else "shift",
            views=("flip",) if data.mirrors else (),
        )
    shifts = min(data.shape[1:]) > 12  # smaller images are not shifted by a whole pixel
    return replace(
        config,
        batch_size=64,
        lr=4e-3,
        weight_decay=0.1,
        max_epochs=int(np.clip(round(180_000 / data.n_rows), 8, 30)),
        epoch_size=max(data.epoch_length, 384),
        augment="shift+cutout",
        views=("down", "up") if shifts else (),
    )


def head_recipe(n_rows: int, epoch_length: int, solved: bool, config: TrainConfig) -> TrainConfig:
    """Train an attribute head on fixed features; one that starts solved needs only a polish."""
    batch_size = int(np.clip(n_rows, 32, 256))
    return replace(
        config,
        batch_size=batch_size,
        lr=5e-4 if solved else 1e-3,
        max_epochs=3 if solved else 10,
        epoch_size=10 * batch_size if solved else max(epoch_length, 100 * batch_size),
    )


def _ensemble(data: Summary, request: Request, config: TrainConfig) -> TrainConfig:
    """Count the networks that predict, and any further ones that only ``cv``'s splits need."""
    automatic = config.n_members
    if request.is_backbone_automatic and config.backbone == "cnn":
        automatic = 2
    if automatic > 1 and data.n_splits:  # each split gets its networks
        automatic = data.n_splits * max(1, automatic // data.n_splits)
    if request.method == "triplet":
        most = 1 if config.retrieval else max(1, request.n_components // _NARROWEST_MEMBER)
        automatic = min(automatic, most)
    n_members = or_auto(request.n_members, automatic)
    splits = request.validation_fraction and not data.has_validation_rows
    splits = splits and (request.calibrates or request.needs_validation)
    leaves_rows_out = splits and n_members < data.n_splits_to_train_all
    n_judges = min(n_members, data.n_splits) if leaves_rows_out else 0
    views = config.views if request.is_backbone_automatic and request.augment == "auto" else ()
    if request.stacks and request.blend != "auto" and not data.is_table:
        if n_members + n_judges > 1 and not config.frozen:
            raise ValueError("For images, blend needs a frozen backbone, or one network and no cv.")
        views = ()  # the other members read the features of one view
    return replace(config, n_members=n_members, n_judges=n_judges, views=views)


def _members(data: Summary, request: Request, config: TrainConfig) -> dict[str, float]:
    """Return the stack's members, each with its weight before any held-out row is seen."""
    names: list[str] = []
    if request.stacks and request.blend != "auto":
        names = [request.blend] if isinstance(request.blend, str) else list(request.blend or ())
        if not set(names) <= {"trees", "boosting", "discriminant"}:
            raise ValueError(
                'blend must be "auto", None, or any of "trees", "boosting" and "discriminant"; got '
                f"{request.blend!r}."
            )
    elif request.stacks:
        names = _affordable(data, config)
    # Beside trees, a linear model counts for little, unless the features are many.
    linear = np.clip(data.shape[0] / 2000, 0.05 if data.sizes == [2] else 0.15, 0.6)
    shares = {"networks": 0.25, "trees": 0.5, "boosting": 0.2}
    shares["discriminant"] = float(linear) if "trees" in names else 0.375
    if max(data.sizes) > 2 and "trees" in names:
        shares.update(networks=0.35, trees=0.3)
    total = sum(shares[name] for name in ["networks", *names])
    members = {name: shares[name] / total for name in ["networks", *names]}
    if data.n_texts and (request.stacks or not data.text_as_features):
        # Text adds evidence of its own. Where it is all there is, the others only echo it.
        return {"networks": 0.0, "text": 1.0} if data.has_only_text else members | {"text": 1.0}
    return members


def _affordable(data: Summary, config: TrainConfig) -> list[str]:
    if not data.is_table:
        return ["discriminant"] if config.frozen else []
    names, n_features = [], data.shape[0]
    simple = len(data.sizes) <= _TREE_ATTRIBUTES and max(data.sizes) <= _TREE_CLASSES
    if simple and (n_features <= _TREE_FEATURES or data.n_rows * n_features <= _TREE_VALUES):
        names += ["trees", "boosting"]
    if n_features <= _DISCRIMINANT_FEATURES:
        names += ["discriminant"]
    return names


def _overruled(request: Request, config: TrainConfig) -> TrainConfig:
    """Let each parameter that is not "auto" win over the recipe."""
    max_epochs = or_auto(request.max_epochs, config.max_epochs)
    schedule = None if sets_learning_rate(request.callbacks) else config.lr_scheduler
    config = replace(
        config,
        max_epochs=max_epochs,
        freeze_epochs=or_auto(request.freeze_epochs, max_epochs if config.frozen else 0),
        batch_size=or_auto(request.batch_size, config.batch_size),
        weight_decay=or_auto(request.weight_decay, config.weight_decay),
        augment=or_auto(request.augment, config.augment),
        optimizer=request.optimizer,
        lr_scheduler=or_auto(request.lr_scheduler, schedule),
    )
    if request.max_epochs != "auto":  # exactly that many passes
        config = replace(config, epoch_size=None, averaging=0.0, patience=None)
    if not isinstance(request.lr, str):
        config = replace(config, lr=request.lr, relative_lr=False, head_lr=None)
    return config


def _curriculum(data: Summary, request: Request, config: TrainConfig) -> TrainConfig:
    several = len(data.sizes) > 1
    name, options = unpack(request.sampling_scheduler)
    scheduler: SchedulerLike | None = or_auto(name, None if several else "convex")
    if isinstance(name, type):
        scheduler = get_scheduler(request.sampling_scheduler)
    elif options:
        scheduler = get_scheduler(1.0 if scheduler is None else scheduler).set_params(**options)
    return replace(
        config,
        sampling=or_auto(request.sampling, "select" if several else "draw"),
        sampling_scheduler=scheduler,
        embedding_size=or_auto(
            request.embedding_size, None if request.loss_scheduler is None else 64
        ),
        calibration=request.calibrates,
    )


def _is_retrieval(data: Summary, request: Request) -> bool:
    """Say whether a bare embedding is wanted for many small classes, as identities are."""
    staged = or_auto(request.pretrain_epochs, not request.softmax_weight)
    if request.method != "triplet" or request.class_pull or staged:
        return False
    rows = np.array(data.class_rows)
    return bool((rows > 1).sum() >= _FEWEST_IDENTITIES and np.median(rows) <= _MOST_IDENTITY_ROWS)


def _triplets(request: Request, config: TrainConfig) -> TrainConfig:
    n_softmax = 0 if request.softmax_weight else config.max_epochs // 2
    return replace(
        config,
        pretrain_epochs=or_auto(request.pretrain_epochs, n_softmax),
        embedding_size=-(-request.n_components // config.n_members),
        calibration=request.calibrates,
    )


def _zero_shot(data: Summary, request: Request, config: TrainConfig) -> TrainConfig:
    """Train the head alone, unless the backbone has weights that are free to move."""
    n_frozen = or_auto(request.freeze_epochs, math.inf if config.pretrained else 0)
    n_frozen = (
        n_frozen
        if request.backbone_learns and config.backbone != "linear" and not config.frozen
        else math.inf
    )
    moves = n_frozen < or_auto(request.max_epochs, math.inf)
    if not moves:
        config = head_recipe(data.n_rows, data.epoch_length, request.solver == "ridge", config)
    elif not data.is_images:
        recipe = _table_recipe(data, replace(config, backbone="module"))
        config = replace(recipe, backbone=config.backbone, screened=False)
    else:
        config = _image_recipe(data, config)
        if config.pretrained:  # knowledge of unseen classes must survive
            config = replace(config, lr=config.lr / 5, head_lr=None)
    n_epochs = or_auto(request.max_epochs, config.max_epochs + (n_frozen if moves else 0))
    return replace(
        _overruled(request, config),
        views=(),
        max_epochs=n_epochs,
        freeze_epochs=int(min(n_frozen, n_epochs)),
        n_rehearsals=or_auto(request.n_rehearsals, 1 if moves else 5),
    )
