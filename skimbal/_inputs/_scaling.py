"""From a table's numbers to a network's input, in a way that outliers cannot spoil."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri
from torch import Tensor, nn

# Scaled values approach, and never pass, this many spreads from the centre.
_CLIP = 3.0
_MOST_AMOUNTS = 128
# Wider tables, such as embeddings, get no ranks.
_MOST_RANKED = 256
_N_KNOTS = 2**6 - 1
_MANY_VALUES = 8192


class TableFeatures(nn.Module):
    """Scaled numbers, their ranks, a flag for each column that had gaps, and one-hot values.

    All are centred on their means in training. ``method`` is "robust" for the distance from the
    median in interquartile ranges, smoothly clipped; "centre" for that distance alone; or "none".
    """

    numeric: Tensor
    #: For each column, a code such as -999 that is no amount, or NaN; empty if none has one.
    sentinels: Tensor
    #: How near a value must be to its sentinel, which may have passed through float32.
    tolerances: Tensor
    centre: Tensor
    spread: Tensor
    #: The columns that get ranks; some values of each; and their ranks, with lines between.
    ranked: Tensor
    knots: Tensor
    ranks: Tensor
    slopes: Tensor
    missing_columns: Tensor
    #: The columns and values that have a feature of their own: 1 where a row has that value.
    marked_columns: Tensor
    marked_values: Tensor
    offset: Tensor
    #: Positions in the output of the features that vary smoothly.
    continuous: Tensor

    def __init__(self, method: str, **arrays: NDArray) -> None:
        super().__init__()
        self.method = method
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))
        slopes = (self.ranks.diff() / self.knots.diff()).nan_to_num(0, 0, 0)
        self.register_buffer("slopes", slopes, persistent=False)
        tolerances = self.sentinels.abs() * torch.finfo(torch.float32).eps
        if len(tolerances):
            distances = (self.sentinels[self.numeric] - self.centre).abs()
            tolerances[self.numeric] = tolerances[self.numeric].minimum(distances / 2)
        self.register_buffer("tolerances", tolerances, persistent=False)

    @classmethod
    def fit(
        cls,
        sample: NDArray,
        numeric: NDArray,
        half_range: NDArray,
        missing_columns: NDArray,
        marks: list[tuple[int, float]],
        method: str,
        extras: bool,
    ) -> Self:
        """Learn from a sample of rows; without ``extras``, each number stays one feature."""
        values = np.sort(sample[:, numeric], axis=0)  # NaN sorts last
        sentinels = np.full(sample.shape[1], np.nan)
        if extras and method != "none":
            sentinels[numeric] = _sentinels(values)
        coded = np.flatnonzero(~np.isnan(sentinels))
        marks, known = marks + [(j, sentinels[j]) for j in coded.tolist()], sample
        if len(coded):
            known = np.where(sample == sentinels, np.nan, sample)
            values = np.sort(known[:, numeric], axis=0)
        centre, spread, varied = robust_statistics(values, half_range[numeric])
        continuous = np.flatnonzero(varied)
        has_ranks = extras and method == "robust" and len(continuous) <= _MOST_RANKED
        ranked = continuous if has_ranks else continuous[:0]
        knots, ranks = _rank_curves(values[:, ranked])
        marks = marks + (_repeated_amounts(known, numeric[continuous]) if extras else [])
        features = cls(
            method,
            numeric=numeric,
            sentinels=sentinels if len(coded) else sentinels[:0],
            centre=centre,
            spread=spread,
            ranked=numeric[ranked],
            knots=knots,
            ranks=ranks,
            missing_columns=missing_columns if extras else missing_columns[:0],
            marked_columns=np.array([j for j, _ in marks], dtype=np.int64),
            marked_values=np.array([value for _, value in marks], dtype=np.float32),
            offset=np.zeros((), dtype=np.float32),
            continuous=len(numeric) + np.arange(len(ranked)) if has_ranks else continuous,
        )
        features.offset = features(torch.from_numpy(sample)).mean(0) * (method == "robust")
        return features

    @property
    def sources(self) -> Tensor:
        """The column that each feature comes from."""
        return torch.cat([self.numeric, self.ranked, self.missing_columns, self.marked_columns])

    @property
    def average(self) -> Tensor:
        """The features of an average row."""
        centre = self.centre.float() * (self.method == "none")
        return torch.cat([centre, centre.new_zeros(len(self.offset) - len(centre))])

    def without_sentinels(self, raw: Tensor) -> Tensor:
        """Return raw rows with a gap in place of each sentinel."""
        if not len(self.sentinels):
            return raw
        return raw.masked_fill((raw - self.sentinels).abs() <= self.tolerances, np.nan)

    def forward(self, raw: Tensor) -> Tensor:
        known = self.without_sentinels(raw)
        values = known if len(self.numeric) == raw.shape[1] else known.index_select(1, self.numeric)
        if self.method == "none":
            parts = [torch.where(values.isnan(), self.centre, values).float()]
        elif self.method == "centre":
            parts = [_without_gaps((values - self.centre).float())]
        else:
            parts = [soft_clip(_without_gaps(((values - self.centre) / self.spread).float()))]
        if len(self.ranked):
            parts.append(self._ranks(known.T.index_select(0, self.ranked)).T)
        if len(self.missing_columns):
            parts.append(raw.index_select(1, self.missing_columns).isnan().float())
        if len(self.marked_columns):
            marked = raw.index_select(1, self.marked_columns).float()
            parts.append((marked == self.marked_values).float())
        return torch.cat(parts, dim=1) - self.offset

    def _ranks(self, columns: Tensor) -> Tensor:
        columns = columns.maximum(self.knots[:, :1]).minimum(self.knots[:, -1:]).contiguous()
        place = (_count_below(self.knots, columns) - 1).clamp(0, _N_KNOTS - 2)
        start, rank, slope = (
            part.gather(1, place) for part in (self.knots, self.ranks, self.slopes)
        )
        return _without_gaps(rank + (slope * (columns - start)).float())


def _count_below(knots: Tensor, columns: Tensor) -> Tensor:
    """Return how many of its column's knots are below each value."""
    if torch.onnx.is_in_onnx_export():  # ONNX has no binary search
        return (columns[..., None] > knots[:, None]).sum(-1)
    if not columns.is_cpu or columns.numel() < _MANY_VALUES:
        return torch.searchsorted(knots, columns)
    # A binary search for all values at once has no branch to mispredict, and takes half the time.
    count = torch.zeros_like(columns, dtype=torch.int64)
    for step in (2**power for power in reversed(range(_N_KNOTS.bit_length()))):
        count.add_(columns > knots[:, step - 1 :].gather(1, count), alpha=step)
    return count


def _without_gaps(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), 0.0, x)


def robust_statistics(ordered: NDArray, half_range: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return each sorted column's median, its spread, and whether it has more than two values.

    The spread is the interquartile range. For a mostly constant column it is half of what the
    other values typically differ by, or ``half_range`` if the sample has none. For a constant
    column it is infinity, which makes it zero. NaN is passed over.
    """
    lower, median, upper = quantiles(ordered, [0.25, 0.5, 0.75])
    spread, flat = 2 * np.minimum(upper / 2 - lower / 2, 1e38), upper <= lower
    distances = np.abs(ordered[:, flat] / 2 - median[flat] / 2)
    (typical,) = quantiles(np.sort(np.where(distances > 0, distances, np.nan), axis=0), [0.5])
    spread[flat] = np.where(typical > 0, typical, half_range[flat])
    continuous = (ordered[1:] > ordered[:-1]).sum(axis=0) > 1
    return median, np.where(spread > 0, spread, np.inf).astype(ordered.dtype), continuous


def quantiles(ordered: NDArray, shares: list[float] | NDArray) -> NDArray:
    """Return quantiles of sorted columns, passing over NaN."""
    last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    places = np.round(np.array(shares)[:, None] * last).astype(int)
    return np.nan_to_num(np.take_along_axis(ordered, places, axis=0))


def _sentinels(ordered: NDArray) -> NDArray:
    """Return each sorted column's smallest or largest value, if it recurs far from all others."""
    low, high = quantiles(ordered, [0, 1])
    found, least = np.full(len(low), np.nan), max(5, len(ordered) // 100)
    for end in low, high:
        for j in np.flatnonzero((ordered == end).sum(axis=0) >= least):
            rest = ordered[:, j][np.abs(ordered[:, j] - end[j]) > 0]
            if len(rest) and 0 < 1.5 * (rest[-1] - rest[0]) < np.abs(rest[[0, -1]] - end[j]).min():
                found[j] = end[j]
    return found


def _rank_curves(ordered: NDArray) -> tuple[NDArray, NDArray]:
    """Return some of each column's values and their normal scores, which resolve the tails too."""
    knots = quantiles(ordered, ndtr(np.linspace(-3.7, 3.7, _N_KNOTS))).T.copy()
    ranks = np.empty(knots.shape, dtype=np.float32)
    for j, column in enumerate(ordered.T):
        column = column[~np.isnan(column)]
        places = np.searchsorted(column, knots[j]) + np.searchsorted(column, knots[j], side="right")
        ranks[j] = 0.7 * ndtri(places / (2 * len(column)))
    return knots, ranks


def _repeated_amounts(sample: NDArray, columns: NDArray) -> list[tuple[int, float]]:
    """Return the values that recur in mostly constant columns, the commonest first.

    In a column such as fees or gains, an exact amount often stands for a kind of case.
    """
    found = []
    for j in columns.tolist() if len(columns) <= _MOST_AMOUNTS else ():
        values, counts = np.unique(sample[~np.isnan(sample[:, j]), j], return_counts=True)
        if counts.max() > 0.75 * counts.sum():
            recurring = (counts >= 4) & (counts < counts.max())
            found += [(-n, j, v) for v, n in zip(values[recurring], counts[recurring], strict=True)]
    return [(j, value) for _, j, value in sorted(found)[:_MOST_AMOUNTS]]


def soft_clip(x: Tensor) -> Tensor:
    """Squeeze large values smoothly, keeping their order."""
    x = x.clamp(-1e9, 1e9)
    return x * (x / _CLIP).square().add_(1).rsqrt()
