"""Kernel values as matrix products, a block at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import row_norms
from torch import Tensor

from skimbal._device import CPU
from skimbal._typing import Matrix

# Values in one block: it should stay in a processor's cache, or fill a GPU.
_BLOCK_VALUES = {"cpu": 2**19, "cuda": 2**26}
# On AMD's processors with AVX-512, oneDNN multiplies twice as fast as the MKL behind ``torch.mm``.
_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_LOG2_E = float(np.log2(np.e))
OVERFLOW = "The kernel overflowed. Scale X, or lower gamma or degree."


def dense(X: Matrix) -> NDArray:
    """Return a matrix as an array."""
    return X.toarray() if hasattr(X, "toarray") else X


def empty(shape: int | tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Allocate a large tensor. NumPy asks for huge pages, which are faster to touch at first."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, f"f{dtype.itemsize}"))
    return torch.empty(shape, dtype=dtype, device=device)


@dataclass
class Kernel:
    """A kernel function with SVC's parameters.

    The RBF kernel ignores shifts, so ``centre`` is taken off first: that keeps the squared
    norms small, and their differences accurate in float32.
    """

    name: str
    gamma: float
    degree: int
    coef0: float
    centre: NDArray | None

    @classmethod
    def for_data(
        cls, X: Matrix, weights: NDArray, name: str, gamma: float | str, degree: int, coef0: float
    ) -> "Kernel":
        """Settle ``gamma`` and the centre from weighted rows."""
        if name == "precomputed":
            return cls(name, 0.0, degree, coef0, None)
        shares = weights / weights.sum()
        if sparse.issparse(X):
            mean = shares @ X
            variance = shares @ row_norms(X, squared=True) / X.shape[1] - mean.mean() ** 2
        else:
            mean = np.einsum("i,ij->j", shares, X)
            step = max(1, 2**16 // X.shape[1])
            blocks = (X[top : top + step] - mean.mean() for top in range(0, len(X), step))
            variance = (shares * np.concatenate([row_norms(b, squared=True) for b in blocks])).sum()
            variance /= X.shape[1]
        if isinstance(gamma, str):
            gamma = 1 / (X.shape[1] * (variance if gamma == "scale" and variance > 0 else 1))
        centre = mean.astype(X.dtype) if name == "rbf" and not sparse.issparse(X) else None
        return cls(name, float(gamma), degree, coef0, centre)

    def points(self, X: Matrix, dtype: torch.dtype, device: torch.device) -> "Points":
        """Lay out the rows of ``X`` so that one product and one function give kernel values."""
        if sparse.issparse(X):
            return SparsePoints(self, sparse.csr_array(X, dtype=np.float64), dtype, device)
        n_rows, width = X.shape
        data = empty((n_rows, width + 2), dtype, CPU).numpy()
        centre = 0.0 if self.centre is None else self.centre
        np.subtract(X, centre, out=data[:, :width], dtype=np.result_type(X, data))
        data[:, -2] = np.einsum("ij,ij->i", data[:, :width], data[:, :width])
        data[:, -1] = 1
        return Points(self, torch.from_numpy(data).to(device))

    def between(self, rows: NDArray, others: NDArray) -> NDArray:
        """Return the kernel between a few dense rows and any others, in float64."""
        dot, norm, one = self.factors
        if self.name == "rbf":
            products = norm * cdist(rows, others, "sqeuclidean")
        else:
            products = dot * (rows.astype(np.float64) @ others.T) + one
        return self.finish(torch.from_numpy(products)).numpy()

    def finish(self, products: Tensor) -> Tensor:
        """Turn products into kernel values, in place."""
        if self.name == "rbf":
            return products.exp2_()
        if self.name == "poly":
            return products.pow_(self.degree)
        return products.tanh_() if self.name == "sigmoid" else products

    @property
    def factors(self) -> tuple[float, float, float]:
        """What ``x . y``, ``|x|^2 + |y|^2`` and 1 are multiplied by, to give the product."""
        if self.name == "rbf":
            return 2 * self.gamma * _LOG2_E, -self.gamma * _LOG2_E, 0.0
        return (1.0, 0.0, 0.0) if self.name == "linear" else (self.gamma, 0.0, self.coef0)


class Points:
    """Dense rows, each followed by its squared norm and a 1."""

    #: The kernels among the first rows and among the others, if those are known already.
    corners: tuple[Tensor, Tensor] | None = None

    def __init__(self, kernel: Kernel, data: Any) -> None:
        self.kernel = kernel
        self.data = data
        self.dtype, self.device = data.dtype, data.device

    def __len__(self) -> int:
        return self.data.shape[0]

    def __getitem__(self, rows: NDArray | slice) -> "Points":
        if isinstance(rows, slice):
            return Points(self.kernel, self.data[rows])
        out = empty((len(rows), self.data.shape[1]), self.dtype, self.device)
        index = torch.from_numpy(rows).to(self.device)
        return Points(self.kernel, torch.index_select(self.data, 0, index, out=out))

    def take(self, rows: Tensor) -> "Points":
        """Return the rows whose numbers are in a tensor on this device."""
        return Points(self.kernel, self.data.index_select(0, rows))

    @property
    def is_costly(self) -> bool:
        """Whether computing a kernel value takes longer than storing and fetching it."""
        return self.kernel.name != "linear" and self.data.shape[1] > 100

    def largest_term(self) -> float:
        """Return the size of the largest numbers that computing a kernel value meets."""
        dot, _, one = self.kernel.factors
        product = dot * self._largest_norm() + abs(one)
        return product**self.kernel.degree if self.kernel.name == "poly" else product

    def _largest_norm(self) -> np.float64:
        return np.float64(self.data[:, -2].max().item())

    def operand(self) -> Any:
        """Return these rows as the left side of the product."""
        dot, norm, one = self.kernel.factors
        left = self.data * dot
        left[:, -2] = norm
        left[:, -1] = self.data[:, -2] * norm + one
        return left

    def values(self, operand: Any, out: Tensor | None = None) -> Tensor:
        """Return the kernel between another set's ``operand``, down, and these rows, across."""
        if (
            self.is_costly
            and len(operand) >= 64
            and operand.dtype == torch.float32
            and operand.is_cpu
            and _ONEDNN
        ):
            products = F.linear(operand.to_mkldnn(), self.data).to_dense()
            return self.kernel.finish(products if out is None else out.copy_(products))
        return self.kernel.finish(torch.mm(operand, self.data.T, out=out))

    def gram(self, out: Tensor) -> Tensor:
        """Fill ``out`` with the kernel among these rows, computing each pair once."""
        if self.corners is not None:
            n = len(self.corners[0])
            out[:n, :n], out[n:, n:] = self.corners
            out[n:, :n] = self[n:].values(self[:n].operand(), out[:n, n:]).T
            return out
        step = 256 if self.is_costly and self.device.type == "cpu" else len(self)
        for top in range(0, len(self), step):
            band, end = slice(top, top + step), top + step
            out[end:, band] = self[top:].values(self[band].operand(), out[band, top:])[:, step:].T
        return out

    def expand(self, vectors: "Points", coef: NDArray) -> NDArray:
        """Return ``coef @ K(vectors, self)`` for a matrix ``coef``, in bounded memory."""
        weights = torch.tensor(coef, dtype=self.dtype, device=self.device)
        if self.kernel.name == "linear" and type(self) is Points:
            return (weights @ vectors.operand() @ self.data.T).numpy(force=True)
        # One class's terms add up to a large number that the other's cancel, so float32 won't do.
        result = torch.zeros(len(coef), len(self), dtype=torch.float64, device=self.device)
        budget = _BLOCK_VALUES[self.device.type] * (4 if self.is_costly else 1)
        height = max(1, min(len(vectors), max(int(budget**0.5), budget // max(len(self), 1))))
        width = max(1, min(len(self), budget // height))
        scratch = weights.new_empty(height * width)
        for top in range(0, len(vectors), height):
            operand, part = vectors[top : top + height].operand(), weights[:, top : top + height]
            for left in range(0, len(self), width):
                columns = self[left : left + width]
                out = scratch[: part.shape[1] * len(columns)].view(-1, len(columns))
                result[:, left : left + width].add_(part @ columns.values(operand, out))
        return result.numpy(force=True)


class SparsePoints(Points):
    """Sparse rows. SciPy multiplies them, and Torch does the rest."""

    def __init__(
        self, kernel: Kernel, data: Matrix, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.kernel, self.data, self.dtype, self.device = kernel, data, dtype, device

    def __getitem__(self, rows: NDArray | slice) -> Points:
        return type(self)(self.kernel, self.data[rows], self.dtype, self.device)

    def take(self, rows: Tensor) -> Points:
        return self[rows.numpy(force=True)]

    @property
    def is_costly(self) -> bool:
        return True

    def _largest_norm(self) -> np.float64:
        return row_norms(self.data, squared=True).max()

    def operand(self) -> Any:
        return self.data

    def _products(self, operand: sparse.csr_array) -> NDArray:
        dot, norm, one = self.kernel.factors
        products = (self.data @ operand.T).toarray().T * dot
        products += norm * row_norms(self.data, squared=True) + one
        products += norm * row_norms(operand, squared=True)[:, None]
        return products

    def values(self, operand: Any, out: Tensor | None = None) -> Tensor:
        products = torch.from_numpy(self._products(operand))
        if out is None:
            out = torch.empty(products.shape, dtype=self.dtype, device=self.device)
        return self.kernel.finish(out.copy_(products))


class GramPoints(SparsePoints):
    """Row numbers of a precomputed kernel matrix."""

    def __init__(self, gram: NDArray, rows: NDArray, dtype: torch.dtype, device: torch.device):
        super().__init__(Kernel("precomputed", 0.0, 0, 0.0, None), rows, dtype, device)
        self.matrix = gram

    def __getitem__(self, rows: NDArray | slice) -> Points:
        return GramPoints(self.matrix, self.data[rows], self.dtype, self.device)

    def largest_term(self) -> float:
        return np.abs(self.matrix.diagonal()).max()

    def _products(self, operand: NDArray) -> NDArray:
        return self.matrix[np.ix_(self.data, operand)].T
