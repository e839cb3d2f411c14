"""The types of what users pass in."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from PIL.Image import Image
    from scipy import sparse
    from torch import Tensor
    from torch.utils.data import Dataset

# Aliases are evaluated lazily, so this module imports none of those libraries.
type Frame = pd.DataFrame | pl.DataFrame
#: Numbers in rows and columns.
type Matrix = NDArray | sparse.sparray | sparse.spmatrix
#: An image file, or an image that Pillow has opened.
type Picture = str | os.PathLike[str] | Image
#: A table or images, as ``X``.
type Data = ArrayLike | Frame | Matrix | Tensor | Dataset | Sequence[Picture]
#: Each class's description, in numbers or in words.
type AttributeTable = Frame | ArrayLike | Mapping[Hashable, ArrayLike | Mapping[str, float]]
#: A cost for each true and predicted class, and perhaps for each row.
type Costs = ArrayLike | pd.DataFrame
type Seed = int | np.random.RandomState | None
#: What scikit-learn takes as ``scoring``: a function of an estimator, ``X`` and ``y``.
type Scorer = Callable[..., float]
#: Arrays and settings by name, from which a fitted part is built again.
type State = dict[str, Any]
