"""The rows of a fit, in the order in which they were given."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from skimbal._inputs import Source
from skimbal._typing import Data


@dataclass(kw_only=True)
class Sample:
    """What it takes to tell which rows are related."""

    #: As the user gave them, for the user's splitter.
    X: Data
    y: ArrayLike | None
    n_given: int
    #: The numbers of the given rows that have a label and a weight. The arrays describe these.
    used: NDArray
    #: A hash that equal rows share.
    keys: NDArray
    codes: NDArray
    weights: NDArray
    #: Where the rows' amounts are: a table's numeric columns, or the pixels of thumbnails.
    source: Source
    source_rows: NDArray
    amount_columns: NDArray
    #: The strings of each column of prose.
    texts: list[NDArray] = field(default_factory=list)
    #: A number for the file in each column of photographs, or -1.
    files: list[NDArray] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.used)

    def amounts(self, rows: NDArray) -> Tensor:
        """Return the amounts of a few rows."""
        return self._amounts_of(self.source.take(self.source_rows[rows]))

    def amounts_in_chunks(self, rows: NDArray) -> Iterator[Tensor]:
        """Yield the amounts of many rows."""
        return map(self._amounts_of, self.source.chunks(self.source_rows[rows]))

    def probe(self, rows: NDArray) -> Tensor:
        """Return the amounts of enough evenly spaced rows to show what the columns are like."""
        most = int(np.clip(2**20 // self.source.shape[0], 64, 2048))
        return self.amounts(rows[:: -(-len(rows) // most)])

    def _amounts_of(self, raw: Tensor) -> Tensor:
        whole = len(self.amount_columns) == raw.shape[1]
        return (raw if whole else raw[:, self.amount_columns]).double()
