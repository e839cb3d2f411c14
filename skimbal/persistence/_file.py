"""The file: safetensors arrays, with a version, a checksum and a JSON description of the model."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as to_bytes
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skimbal._files import replacing
from skimbal.persistence._decode import Decoder, Module
from skimbal.persistence._encode import Encoder
from skimbal.persistence._format_1 import Format1Decoder
from skimbal.persistence._format_2 import Format2Decoder

FORMAT_VERSION = 3
_OLDER_DECODERS = {"1": Format1Decoder, "2": Format2Decoder}


def save(model: BaseEstimator, path: str | os.PathLike) -> None:
    """Write a fitted estimator, or a Pipeline, to one file that later releases can open.

    The file takes the place of an older one only once it is whole. Functions that only training
    uses, such as your own augmentation, are code and are left out: the loaded model predicts as
    before, and asks for them again if it is refitted. Code that prediction needs, such as a
    transformer's function, is a TypeError that names it, and nothing is written. Your subclass of
    one of skimbal's estimators is stored by name, with its parameters and fitted attributes.

    Parameters
    ----------
    model : estimator or Pipeline
        One of skimbal's, alone or within scikit-learn's and imbalanced-learn's pipelines, searches
        and other wrappers.
    path : path
        The file to write.

    Examples
    --------
    >>> import skimbal, tempfile
    >>> model = skimbal.CostSensitiveSVC().fit([[0], [1], [5]], ["no", "no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     skimbal.save(model, f"{folder}/model.skimbal")
    ...     skimbal.load(f"{folder}/model.skimbal").predict([[4]]).tolist()
    ['yes']
    """
    check_is_fitted(model)
    encoder = Encoder()
    description = json.dumps(encoder.encode(model)).encode()
    # safetensors limits the size of its metadata, and not that of an array.
    arrays = encoder.arrays | {"model": np.frombuffer(description, dtype=np.uint8)}
    metadata = {
        "format": "skimbal",
        "version": str(FORMAT_VERSION),
        "sha256": _checksum("", arrays),
    }
    with replacing(path) as partial:
        partial.write_bytes(to_bytes(arrays, metadata))


def load(path: str | os.PathLike, *, backbone: Module | Sequence[Module] | None = None) -> Any:
    """Open a file that :func:`save` wrote. It runs no code from the file and downloads nothing.

    It imports nothing either, so import your own subclass of an estimator before you load one.

    Parameters
    ----------
    path : path
        The file.
    backbone : torch.nn.Module, its class, or a list of them, default=None
        Needed if the model was fitted with your own module; its weights do not matter. A list
        serves the steps of a pipeline in order.

    Returns
    -------
    estimator or Pipeline
    """
    name = repr(os.fspath(path))
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file {name}.")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            arrays = {key: file.get_tensor(key) for key in list(file.keys())}
    except (SafetensorError, TypeError) as error:
        raise ValueError(
            f"{name} is damaged, or was not written by skimbal.save: {error}"
        ) from None
    if metadata.get("format") != "skimbal" or not metadata.get("version", "").isdigit():
        raise ValueError(f"{name} is damaged, or was not written by skimbal.save.")
    if int(metadata["version"]) > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {metadata['version']}, which is newer than this release's "
            f"{FORMAT_VERSION}. Upgrade skimbal."
        )
    if metadata.get("sha256") != _checksum(metadata.get("model", ""), arrays):
        raise ValueError(f"{name} is damaged: its contents do not match its checksum.")
    decoder = _OLDER_DECODERS.get(metadata["version"], Decoder)
    description = metadata.get("model") or arrays["model"].tobytes()  # as in formats 1 and 2, or 3
    return decoder(arrays, backbone).decode(json.loads(description))


def _checksum(description: str, arrays: dict[str, NDArray]) -> str:
    digest = hashlib.sha256(description.encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key}{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
