"""Finding files in folders, as people really keep them."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skimbal._inputs import is_path

_PARTS = {"train", "test", "val", "valid", "validation", "dev", "eval"}


def load_image_folder(folder: str | os.PathLike) -> Bunch:
    """List the images in a folder that has a subfolder for each class.

    Deeper folders, linked ones too, belong to their class. Hidden files, and those that are not
    images, are passed over.

    Parameters
    ----------
    folder : path
        The folder of class folders.

    Returns
    -------
    Bunch
        ``data`` holds the sorted paths, ``target`` their folders' names, and ``target_names``
        the classes.
    """
    root = existing_folder(folder)
    classes = [c for c in sorted(root.iterdir()) if c.is_dir() and not _is_hidden(c.name)]
    found = [(str(path), c.name) for c in classes for path in _images_below(c, {root.resolve()})]
    names = {label.lower() for _, label in found}
    if "train" in names and len(names) > 1 and names <= _PARTS:
        raise ValueError(
            f"The subfolders of {str(root)!r} are parts of a data set, and not classes. Load one "
            f"of them: {sorted({label for _, label in found})}."
        )
    if not found:
        raise ValueError(f"{str(root)!r} has no subfolders with images; each class needs one.")
    paths, labels = zip(*found, strict=True)
    return Bunch(data=np.array(paths), target=np.array(labels), target_names=np.unique(labels))


def existing_folder(folder: str | os.PathLike) -> Path:
    """Return a folder's absolute path, or raise if there is none."""
    root = Path(folder).expanduser().absolute()
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder {str(root)!r}.")
    return root


def find_file(root: Path, *names: str) -> Path:
    """Return the shallowest file of one of these names, in any letter case, below ``root``."""
    wanted = [name.lower() for name in names]
    for pattern in ("*", "*/*", "*/*/*"):
        found = sorted(p for p in root.glob(pattern) if p.name.lower() in wanted and p.is_file())
        if len({path.parent for path in found}) > 1:
            raise ValueError(f"Several folders hold {names[0]}: {list(map(str, found))}. Name one.")
        if found:
            return min(found, key=lambda path: wanted.index(path.name.lower()))
    raise FileNotFoundError(f"There is no {names[0]} in {str(root)!r}.")


def _images_below(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Yield the images in a folder and below it, following links unless they lead back up."""
    if any(other.is_relative_to(folder.resolve()) for other in above):
        return
    for path in sorted(path for path in folder.iterdir() if not _is_hidden(path.name)):
        if path.is_dir():
            yield from _images_below(path, above | {folder.resolve()})
        elif is_path(path.name) and path.is_file():
            yield path


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
