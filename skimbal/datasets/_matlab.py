"""The data sets that come as MATLAB files: RAP and xlsa17."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.io import loadmat
from sklearn.utils import Bunch

from skimbal.datasets._folders import existing_folder, find_file


def load_rap(folder: str | os.PathLike, split: int = 0, n_attributes: int | None = 51) -> Bunch:
    """Read version 1 of the RAP pedestrians (Li et al. 2016).

    Its authors call each target, such as "Backpack", an attribute.

    Parameters
    ----------
    folder : path
        It holds ``RAP_annotation.mat`` and the images, directly or up to two folders down.
    split : int, default=0
        Which of the published splits to use, from 0.
    n_attributes : int or None, default=51
        How many of the first targets to return. 51 are usually evaluated; None gives all.

    Returns
    -------
    Bunch
        ``data`` holds the image paths; ``target`` a column of 0, 1 and NaN (uncertain) for each
        of ``attribute_names``; and ``train`` and ``test`` row numbers.
    """
    root = existing_folder(folder)
    path = find_file(root, "RAP_annotation.mat")
    rap = _read(path, "RAP_annotation")["RAP_annotation"]
    _require(path, rap, "imagesname", "label", "attribute_eng", "partion")
    splits = [rap["partion"]] if isinstance(rap["partion"], dict) else list(rap["partion"])
    if not 0 <= split < len(splits):
        raise ValueError(f"split must be from 0 to {len(splits) - 1}; got {split}.")
    chosen = splits[split] if isinstance(splits[split], dict) else vars(splits[split])
    names = _strings(rap["imagesname"])
    images = find_file(root, names[0]).parent
    labels = np.reshape(rap["label"], (len(names), -1))[:, :n_attributes]
    return Bunch(
        data=np.array([os.path.join(images, name) for name in names]),
        target=np.where(labels == 2, np.nan, labels),
        attribute_names=_strings(rap["attribute_eng"])[:n_attributes],
        **{part: _from_one(path, chosen[part], len(names)) for part in ("train", "test")},
    )


def load_xlsa17(folder: str | os.PathLike) -> Bunch:
    """Read one zero-shot set of Xian et al. (2017), such as AwA2, CUB or SUN.

    Parameters
    ----------
    folder : path
        It holds ``res101.mat`` and ``att_splits.mat``.

    Returns
    -------
    Bunch
        ``data`` holds the features, ``target`` class names, and ``class_attributes`` and
        ``original_attributes`` map a name to its description. ``trainval``, ``test_seen`` and
        ``test_unseen`` are row numbers. So are ``train`` and ``val``, if the file has them; the
        test rows that the published file leaves in those two are taken out.
    """
    root = existing_folder(folder)
    path, features_path = find_file(root, "att_splits.mat"), find_file(root, "res101.mat")
    parts = ["trainval", "test_seen", "test_unseen"]
    splits = _read(path, "att", "allclasses_names", *(f"{part}_loc" for part in parts))
    rows = _read(features_path, "features", "labels")
    names = _strings(splits["allclasses_names"])
    target = names[_from_one(features_path, rows["labels"], len(names))]
    result = Bunch(data=np.ascontiguousarray(rows["features"].T, np.float32), target=target)
    for key, name in ("att", "class_attributes"), ("original_att", "original_attributes"):
        if key in splits:
            result[name] = dict(zip(names.tolist(), splits[key].T, strict=True))
    for part in parts:
        result[part] = _from_one(path, splits[f"{part}_loc"], len(target))
    for part in ("train", "val"):
        if f"{part}_loc" in splits:
            listed = _from_one(path, splits[f"{part}_loc"], len(target))
            result[part] = np.intersect1d(listed, result.trainval)
    return result


def _read(path: Path, *required: str) -> dict[str, Any]:
    try:
        contents = loadmat(path, simplify_cells=True)
    except Exception as error:  # SciPy raises many kinds for a damaged file
        raise ValueError(f"Cannot read {str(path)!r} as a MATLAB file: {error}") from error
    _require(path, contents, *required)
    return contents


def _require(path: Path, contents: Mapping[str, object], *keys: str) -> None:
    if missing := [key for key in keys if key not in contents]:
        raise ValueError(f"{str(path)!r} lacks {missing}.")


def _strings(cells: ArrayLike) -> NDArray:
    return np.array([str(cell).strip() for cell in np.ravel(cells)])


def _from_one(path: Path, numbers: ArrayLike, size: int) -> NDArray:
    numbers = np.ravel(numbers).astype(np.int64)
    if ((numbers < 1) | (numbers > size)).any():
        raise ValueError(f"{str(path)!r} has numbers outside 1 to {size}.")
    return numbers - 1
