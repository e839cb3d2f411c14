"""The types of what users pass in."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from PIL.Image import Image
    from scipy import sparse
    from torch import Tensor
    from torch.utils.data import Dataset

# Names are quoted, so that this module imports none of those libraries.
Frame: TypeAlias = Union["pd.DataFrame", "pl.DataFrame"]
#: Numbers in rows and columns.
Matrix: TypeAlias = Union[NDArray, "sparse.sparray", "sparse.spmatrix"]
#: An image file, or an image that Pillow has opened.
Picture: TypeAlias = Union[str, os.PathLike[str], "Image"]
#: A table or images, as ``X``.
Data: TypeAlias = Union[ArrayLike, Frame, Matrix, "Tensor", "Dataset", Sequence[Picture]]
#: Each class's description, in numbers or in words.
AttributeTable: TypeAlias = Frame | ArrayLike | Mapping[Hashable, ArrayLike | Mapping[str, float]]
#: A cost for each true and predicted class, and perhaps for each row.
Costs: TypeAlias = Union[ArrayLike, "pd.DataFrame"]
Seed: TypeAlias = int | np.random.RandomState | None
#: What scikit-learn takes as ``scoring``: a function of an estimator, ``X`` and ``y``.
Scorer: TypeAlias = Callable[..., float]
#: Arrays and settings by name, from which a fitted part is built again.
State: TypeAlias = dict[str, Any]
