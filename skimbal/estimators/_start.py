"""From the arguments of ``fit`` to a :class:`Job`."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from skimbal._files import replacing
from skimbal._inputs import (
    Labels,
    Reader,
    draw_rows,
    epoch_length,
    labels_of,
    merge_rows,
    open_data,
    open_training_data,
    read_targets,
    read_weights,
)
from skimbal._params import draw_seed
from skimbal._training import Rows, Team, fingerprint
from skimbal.backbones import is_users_module
from skimbal.estimators._job import Job

# Settings that change where or how loudly a fit runs, and not its result.
_INCIDENTAL = ("cache_size", "checkpoint_dir", "verbose")


def start_job(
    estimator: Any, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any, device: torch.device
) -> Job:
    """Read and check all the data, merge equal rows, and settle the seed."""
    previous = vars(estimator).get("net_") if estimator.warm_start else None
    rows, labels, keys = _read(estimator, X, labels_of(X, y), sample_weight, previous)
    valid = None
    if X_val is not None or y_val is not None:
        valid = _read_validation(estimator, rows.reader, labels, X_val, y_val)

    seed = draw_seed(estimator.random_state) if previous is None else estimator._seed
    team, stem = Team.join(device), None
    if estimator.checkpoint_dir is not None or team.size > 1:
        data = [keys, rows.codes, rows.weights, labels, rows.reader]
        if valid is not None:
            data += [copy.copy(rows.reader).survey(valid.source.chunks(valid.index)), valid.codes]
        settings = {k: v for k, v in estimator.get_params(False).items() if k not in _INCIDENTAL}
        start = None if previous is None else previous.module_.state_dict()
        name = fingerprint(type(estimator), settings, data, start)
        if len(set(team.everyones(name))) > 1:
            raise ValueError("Under torchrun, every process must fit the same data and settings.")
        if estimator.checkpoint_dir is not None:
            stem = Path(estimator.checkpoint_dir) / name
            seed = seed if team.rank else _remember_seed(stem, seed)
        seed = team.everyones(seed)[0]
    rows.source = rows.source.to(device)
    return Job(
        rows=rows,
        labels=labels,
        given_valid=valid,
        device=device,
        team=team,
        seed=seed,
        checkpoint_stem=stem,
        previous=previous,
    )


def _read(
    estimator: Any, X: Any, y: Any, sample_weight: Any, previous: Any
) -> tuple[Rows, Labels, np.ndarray]:
    cache_bytes = estimator.cache_size * 2**20
    if previous is None:
        reader, source, weights = open_training_data(
            estimator,
            X,
            sample_weight,
            input_shape=estimator.input_shape and tuple(estimator.input_shape),
            scale=estimator._scales_tables(),
            keep_shape=is_users_module(estimator.backbone),
            cache_bytes=cache_bytes,
        )
    else:
        reader, source = previous.reader, open_data(previous.reader, X, estimator, cache_bytes)
        weights = read_weights(sample_weight, len(source))
    used, labels, codes = read_targets(y, weights, estimator._multi_attribute)
    if previous is not None and labels.as_lists() != estimator._labels.as_lists():
        raise ValueError(
            f"warm_start needs the classes of the first fit, {estimator._labels.as_lists()}; "
            f"y has {labels.as_lists()}."
        )
    keys = (reader if previous is None else copy.copy(reader)).survey(
        source.chunks(used, estimator.verbose)
    )
    kept, weights = merge_rows(keys, codes, weights[used])
    rows = Rows(reader, source, used[kept], codes[kept], weights, np.full(len(kept), -1))
    if previous is None:
        size = min(8192, epoch_length(weights), max(256, 2**23 // int(np.prod(source.shape))))
        reader.learn(source, rows.index[draw_rows(weights, size, np.random.default_rng(0))])
    return rows, labels, keys[kept]


def _read_validation(estimator: Any, reader: Reader, labels: Labels, X: Any, y: Any) -> Rows:
    if X is None:
        raise ValueError("y_val was given without X_val.")
    rows = Rows.unlabelled(reader, open_data(reader, X, estimator, estimator.cache_size * 2**20))
    rows.codes = labels.encode(labels_of(X, y), "y_val")
    if len(rows.codes) != len(rows):
        raise ValueError(f"X_val has {len(rows)} rows, but y_val has {len(rows.codes)}.")
    return rows


def _remember_seed(stem: Path, seed: int) -> int:
    """Return the seed of the fit that is being resumed, or store this one for later."""
    path = stem.with_suffix(".seed")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_text(str(seed))
    return int(path.read_text())
