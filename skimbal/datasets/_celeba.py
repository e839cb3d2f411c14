"""CelebA (Liu, Luo, Wang and Tang 2015), as it is distributed."""

import os
import re
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skimbal._inputs import is_path
from skimbal.datasets._folders import existing_folder, find_file

# The heading that a CSV copy has above the images' names.
_NAME_COLUMN = re.compile(r"^(image|img|file|name|id)", re.IGNORECASE)


def load_celeba(folder: str | os.PathLike, subset: str = "all") -> Bunch:
    """Read CelebA's attributes and partitions, from the text files or their CSV copies.

    Parameters
    ----------
    folder : path
        It holds ``list_attr_celeba.txt``, ``list_eval_partition.txt`` and the unpacked images,
        directly or up to two folders down.
    subset : {"all", "train", "valid", "test"}, default="all"
        The partition to return.

    Returns
    -------
    Bunch
        ``data`` holds the image paths, ``target`` a column of 0 and 1 for each of
        ``attribute_names``, and ``partition`` 0, 1 or 2 for training, validation or test.
    """
    subsets = {"all": [0, 1, 2], "train": [0], "valid": [1], "test": [2]}
    if subset not in subsets:
        raise ValueError(f"subset must be one of {list(subsets)}; got {subset!r}.")
    root = existing_folder(folder)
    path = find_file(root, "list_attr_celeba.txt", "list_attr_celeba.csv")
    above, labels = _read(path, allowed={"-1", "0", "1"})
    width = len(next(iter(labels.values())))
    headers = [cells[bool(_NAME_COLUMN.search(cells[0])) :] for cells in above]
    headers = [cells for cells in headers if len(cells) >= width and not cells[0].isdigit()]
    if list(map(len, headers)) != [width]:
        raise ValueError(f"{str(path)!r} needs one line that names its {width} attributes.")
    if above[0][0].isdigit() and int(above[0][0]) != len(labels):
        raise ValueError(f"{str(path)!r} announces {above[0][0]} images, but lists {len(labels)}.")
    path = find_file(root, "list_eval_partition.txt", "list_eval_partition.csv")
    partitions = _read(path, allowed={"0", "1", "2"})[1]
    if missing := labels.keys() - partitions.keys():
        raise ValueError(f"{str(path)!r} gives no partition for {min(missing)}.")

    names = [name for name in labels if int(partitions[name][0]) in subsets[subset]]
    images = find_file(root, next(iter(labels))).parent
    return Bunch(
        data=np.array([os.path.join(images, name) for name in names]),
        target=(np.array([labels[name] for name in names]) == "1").astype(int).reshape(-1, width),
        attribute_names=np.array(headers[0]),
        partition=np.array([int(partitions[name][0]) for name in names]),
    )


def _read(path: Path, allowed: set[str]) -> tuple[list[list[str]], dict[str, list[str]]]:
    """Return the lines above the first image, and each image's values."""
    above: list[list[str]] = []
    rows: dict[str, list[str]] = {}
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise ValueError(f"{str(path)!r} is not UTF-8 text. Save it as such.") from None
    for number, line in enumerate(lines, start=1):
        cells = re.findall(r'[^\s,;|"]+', line)
        if cells and not rows and not is_path(cells[0]):
            above.append(cells)
        elif cells:
            name, values = cells[0], [value.removesuffix(".0") for value in cells[1:]]
            width = len(next(iter(rows.values()), values))
            if name in rows or not values or len(values) != width or not allowed.issuperset(values):
                raise ValueError(
                    f"Line {number} of {str(path)!r} should be a new image's name and {width} of "
                    f"the values {sorted(allowed)}; it is {line[:60]!r}."
                )
            rows[name] = values
    if not rows:
        raise ValueError(f"{str(path)!r} has no line that starts with an image's name.")
    return above, rows
