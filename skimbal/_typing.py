"""The types of what users pass in."""

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from PIL.Image import Image
    from scipy import sparse
    from torch import Tensor
    from torch.utils.data import Dataset

Frame: TypeAlias = "pd.DataFrame | pl.DataFrame"
#: Numbers in rows and columns.
Matrix: TypeAlias = "NDArray | sparse.sparray | sparse.spmatrix"
#: An image file, or an image that Pillow has opened.
Picture: TypeAlias = "str | os.PathLike[str] | Image"
#: A table or images, as ``X``.
Data: TypeAlias = "ArrayLike | Frame | Matrix | Tensor | Dataset | Sequence[Picture]"
#: Each class's description.
AttributeTable: TypeAlias = "Frame | Mapping[Hashable, ArrayLike | Mapping[str, float]] | ArrayLike"
#: A cost for each true and predicted class, and perhaps for each row.
Costs: TypeAlias = "ArrayLike | pd.DataFrame"
Seed: TypeAlias = int | np.random.RandomState | None
