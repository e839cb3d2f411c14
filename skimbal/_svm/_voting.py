"""Fitted one-vs-one SVMs: each pair's decision for new rows, and the pairs' votes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from skimbal._device import multiplies_in_full
from skimbal._svm._kernels import Kernel, dense
from skimbal._typing import Matrix

_VALUES_AT_ONCE = 2**23
# For up to this many rows, laying the support vectors out for a product costs more than it saves.
_FEW_ROWS = 4


@dataclass
class FittedPairs:
    """The support vectors of all pairs, grouped by class, with their coefficients."""

    kernel: Kernel
    vectors: Matrix
    #: The vectors' row numbers in training, and how many each class has.
    support: NDArray
    sizes: NDArray
    #: A row for each pair if ``all_shared``, and otherwise libsvm's layout.
    coef: NDArray
    all_shared: bool
    intercept: NDArray
    single_precision: bool

    def weights(self) -> NDArray:
        """Return each pair's weights on the columns, for a linear kernel."""
        return self._by_pair(lambda span, coef: coef @ self.vectors[span])

    def dense_coef(self) -> NDArray:
        """Return a row of coefficients for each pair, with a column for every vector."""
        identity = sparse.eye_array(self.coef.shape[1], format="csr")
        return self._by_pair(lambda span, coef: coef @ identity[span])

    def decisions(self, X: Matrix, device: torch.device) -> Iterator[NDArray]:
        """Yield (rows, pairs) for one part of ``X`` after another."""
        width = 1 if sparse.issparse(self.vectors) else X.shape[1]
        step = max(16, _VALUES_AT_ONCE // max(len(self.sizes) ** 2, width))
        sums = self._kernel_sums(X, device)
        for top in range(0, X.shape[0], step):
            part = sums(X[top : top + step])
            part += self.intercept
            yield part

    def _kernel_sums(self, X: Matrix, device: torch.device) -> Callable[[Matrix], NDArray]:
        kernel, is_sparse = self.kernel, sparse.issparse(self.vectors)
        if kernel.name == "linear":
            weights = self.weights()
            return lambda part: part @ weights.T
        if kernel.name == "precomputed":
            return lambda part: self._weigh(part[:, self.support])
        if X.shape[0] <= _FEW_ROWS and not is_sparse and not sparse.issparse(X):
            return lambda part: self._weigh(kernel.between(part, self.vectors))
        dtype = (
            torch.float32 if self.single_precision and multiplies_in_full(device) else torch.float64
        )
        vectors = kernel.points(self.vectors, dtype, device)

        def sums(part: Matrix) -> NDArray:
            points = kernel.points(
                sparse.csr_array(part) if is_sparse else dense(part), dtype, device
            )
            if len(vectors) <= len(self.sizes) ** 2:  # classes too small for a product each
                return self._weigh(vectors.values(points.operand()).double().numpy(force=True))
            return self._by_pair(lambda span, coef: points.expand(vectors[span], coef)).T

        return sums

    def _weigh(self, values: NDArray) -> NDArray:
        return self._by_pair(lambda span, coef: coef @ values[:, span].T).T

    def _by_pair(self, weighted_sum: Callable[[slice, NDArray], NDArray]) -> NDArray:
        """Return (pairs, ...) from a function of some support vectors and their coefficients."""
        if self.all_shared:
            return weighted_sum(slice(None), self.coef)
        ends, (numbers, _) = np.r_[0, np.cumsum(self.sizes)], pair_tables(len(self.sizes))
        for i, pairs in enumerate(numbers):
            span = slice(*ends[i : i + 2])
            own = weighted_sum(span, self.coef[:, span])
            if not i:
                sums = np.zeros((len(self.intercept), own.shape[1]))
            sums[pairs] += own
        return sums


@lru_cache(maxsize=1)
def pair_tables(n_classes: int) -> tuple[NDArray, NDArray]:
    """Return each class's pairs, and 1 where it is the first of a pair and -1 where the second."""
    first, second = np.triu_indices(n_classes, 1)
    number = np.zeros((n_classes, n_classes), dtype=np.int64)
    number[first, second] = number[second, first] = np.arange(len(first))
    others = ~np.eye(n_classes, dtype=bool)
    sign = np.where(np.tri(n_classes, dtype=bool), -1.0, 1.0)
    return number[others].reshape(n_classes, -1), sign[others].reshape(n_classes, -1)


def votes(pairs: Tensor, n_classes: int) -> Tensor:
    """Turn pairs' decisions into SVC's class scores: wins, with confidence to break ties."""
    if n_classes == 2:
        return margins(pairs, n_classes)
    number, sign = (torch.from_numpy(table) for table in pair_tables(n_classes))

    def signed_sums(values: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():  # which would make a loop of the faster call
            return (values[number] * sign[..., None].to(values)).sum(1)
        return F.embedding_bag(number, values, per_sample_weights=sign.to(values), mode="sum")

    by_pair = pairs.T.contiguous()
    confidence = signed_sums(by_pair)
    # A class wins each pair in which it is the second, unless the first does.
    wins = (sign < 0).sum(1, keepdim=True) + signed_sums((by_pair >= 0).float())
    return (wins + confidence / (3 * (confidence.abs() + 1))).T


def margins(pairs: Tensor, n_classes: int) -> Tensor:
    """Return each class's decision in the pair where it does worst, which calibration reads."""
    if n_classes == 2:
        return torch.cat([-pairs, pairs], dim=1)
    number, sign = pair_tables(n_classes)
    return (pairs[:, torch.from_numpy(number)] * torch.from_numpy(sign)).amin(2)
