"""CelebA (Liu, Luo, Wang and Tang 2015), as it is distributed."""

import io
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from skimbal._inputs import is_path
from skimbal.datasets._folders import existing_folder, find_file

# The heading that a CSV copy has above the images' names.
_NAME_COLUMN = re.compile(r"^(image|img|file|name|id|index|path|unnamed)", re.IGNORECASE)


def load_celeba(folder: str | os.PathLike, subset: str = "all") -> Bunch:
    """Read CelebA's labels and partitions, from the text files or their CSV copies.

    Its authors call each target, such as "Smiling", an attribute.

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
    labels = _read(path, allowed=(-1, 0, 1))
    if not all(isinstance(name, str) for name in labels.columns):
        raise ValueError(f"{str(path)!r} needs one line that names its targets.")
    path = find_file(root, "list_eval_partition.txt", "list_eval_partition.csv")
    partition = _read(path, allowed=(0, 1, 2))
    if partition.shape[1] != 1:
        raise ValueError(f"{str(path)!r} should have one column beside the images' names.")
    if len(missing := labels.index.difference(partition.index)):
        raise ValueError(f"{str(path)!r} gives no partition for {missing[0]}.")

    parts = partition.iloc[:, 0].reindex(labels.index)
    images, kept = find_file(root, labels.index[0]).parent, parts.isin(subsets[subset])
    return Bunch(
        data=np.array([os.path.join(images, name) for name in labels.index[kept]]),
        target=(labels[kept] == 1).to_numpy(int),
        attribute_names=np.array(labels.columns, dtype=str),
        partition=parts[kept].to_numpy(int),
    )


def _read(path: Path, allowed: tuple[int, ...]) -> pd.DataFrame:
    """Return the values by image, and by column name if there is a header."""
    file = repr(str(path))
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise ValueError(f"{file} is not UTF-8 text. Save it as such.") from None
    cells = [re.findall(r'[^\s,;|"]+', line) for line in lines]
    first = next((i for i, row in enumerate(cells) if any(map(is_path, row))), None)
    if first is None:
        raise ValueError(f"{file} has no line with an image's name.")
    separator = (
        max(",;|\t", key=lines[first].count) if re.search("[,;|\t]", lines[first]) else r"\s+"
    )
    # A title may stand above the names, and units below them; of such lines only names all differ.
    wide = [i for i in range(first) if len(cells[i]) >= max(2, len(cells[first]) - 1)]
    named = [i for i in wide if len(set(cells[i])) == len(cells[i]) <= len(cells[first]) + 1]
    if len(named) > 1:
        raise ValueError(f"Lines {named[0] + 1} and {named[1] + 1} of {file} both look like names.")
    header = next(iter(named + wide), None)
    numbers = [i for i in range(first, len(lines)) if cells[i]]
    text = "\n".join(lines[i] for i in ([] if header is None else [header]) + numbers)
    try:
        table = pd.read_csv(
            io.StringIO(text), sep=separator, header=None if header is None else 0, dtype=str
        )
    except pd.errors.ParserError as error:
        raise ValueError(f"{file} has lines of different lengths: {error}") from None
    if not isinstance(table.index, pd.RangeIndex):  # the official header lacks the first column
        table = table.reset_index()
    table = table.rename(columns=lambda n: n.strip() if isinstance(n, str) else n).map(
        str.strip, na_action="ignore"
    )
    key = next(name for name in table if is_path(table[name].iloc[0]))
    if header is not None and not _NAME_COLUMN.search(key):
        raise ValueError(
            f"{file} needs one line that names its columns, and the images' as image_id."
        )
    table = table.set_index(key)
    table = table.dropna(axis=1, how="all") if header is None else table
    table = table.drop(columns=[n for n in table if str(n).startswith("Unnamed: ")])
    values = table.apply(pd.to_numeric, errors="coerce")
    for row in np.flatnonzero(values.index.duplicated() | ~values.isin(allowed).all(axis=1))[:1]:
        raise ValueError(
            f"Line {numbers[row] + 1} of {file} should be a new image's name and {values.shape[1]} "
            f"of the values {list(allowed)}; it is {lines[numbers[row]][:60]!r}."
        )
    if len(cells[0]) == 1 and cells[0][0].isdigit() and int(cells[0][0]) != len(values):
        raise ValueError(f"{file} announces {cells[0][0]} images, but lists {len(values)}.")
    return values
