"""The triplet loss with easy anchors of Wang et al. (2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor


def easy_anchor_triplet_loss(
    embedding: Tensor,
    logits: Tensor,
    target: Tensor,
    *,
    margin: float = 0.2,
    n_hard: int = 25,
    anchors: str = "easy",
) -> Tensor:
    """Pull a minority class's hard members towards its easy ones, and push impostors away.

    The minority is the smallest classes that together fill at most half of the batch. Each
    gives every triplet of an anchor, one of its ``n_hard`` lowest-scoring members and one
    of the ``n_hard`` highest-scoring other rows. A target's loss is the mean of
    ``max(0, margin + d(a, +) - d(a, -))``, with ``d`` the squared distance of unit vectors.

    Parameters
    ----------
    embedding : Tensor of shape (batch, width) or (batch, targets, width)
        Scaled to unit length here.
    logits : Tensor of shape (batch, classes) or (batch, targets, classes)
        They choose the triplets, and get no gradient.
    target : Tensor of shape (batch,) or (batch, targets)
        Class indices.
    margin : float, default=0.2
        How much further than a member a non-member should be.
    n_hard : int, default=25
        The paper's ``k``.
    anchors : {"easy", "all"}, default="easy"
        The ``n_hard`` most confident correct members, or every member as in CRL.
    """
    if target.ndim == 1:
        embedding, logits, target = embedding[:, None], logits[:, None], target[:, None]
    k = min(n_hard, len(target))
    with torch.no_grad():
        score = logits.permute(1, 2, 0).float().log_softmax(1)  # (attributes, classes, batch)
        label = target.T[:, None]
        member = label == torch.arange(score.shape[1], device=score.device)[:, None]
        # The largest class is never in the minority, which halves the work for two classes.
        size = member.sum(-1)
        size, classes = size.masked_fill(size == 0, len(target) + 1).sort(stable=True)
        minority = (2 * size.cumsum(-1) <= member.sum((1, 2))[:, None])[:, :-1, None]
        classes = classes[:, :-1, None]
        correct = score == score.amax(1, keepdim=True)
        score, correct = score.take_along_dim(classes, 1), correct.take_along_dim(classes, 1)
        member = (label == classes) & minority
        easy = anchors == "easy"
        picks = [
            _top(score, member & correct, k) if easy else _top(score, member, len(target) // 2),
            _top(-score, member, k),
            _top(score, (label != classes) & (label >= 0), k),
        ]
        (a_row, a_ok), (p_row, p_ok), (n_row, n_ok) = picks
        p_ok = a_ok[..., None] & p_ok[..., None, :] & (a_row[..., None] != p_row[..., None, :])
        n_ok = n_ok[..., None, :].expand_as(p_ok)

    rows = torch.cat([a_row, p_row, n_row], -1)
    n_attributes = len(rows)
    flat = rows * n_attributes + torch.arange(n_attributes, device=rows.device)[:, None, None]
    chosen = F.normalize(F.embedding(flat, embedding.flatten(0, 1)).float(), dim=-1)
    anchor, others = chosen.split([a_row.shape[-1], 2 * k], dim=-2)
    to_positive, to_negative = (2 - 2 * anchor @ others.mT).split(k, dim=-1)
    total = _hinge_sum(to_positive + margin, p_ok, to_negative, n_ok).sum((1, 2))
    n_triplets = (p_ok.sum(-1) * n_ok.sum(-1)).sum((1, 2))
    return (total / n_triplets.clamp_min(1)).sum()


def _top(score: Tensor, allowed: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the ``k`` best allowed rows, and which of the ``k`` places hold one."""
    rows = score.masked_fill(~allowed, -torch.inf).topk(k, sorted=False).indices
    return rows, allowed.gather(-1, rows)


def _hinge_sum(high: Tensor, high_ok: Tensor, low: Tensor, low_ok: Tensor) -> Tensor:
    """Sum ``max(0, high[i] - low[j])`` over all allowed pairs without forming the pairs."""
    low = low.masked_fill(~low_ok, 1e4).sort().values
    below = torch.searchsorted(low.detach().contiguous(), high.detach().contiguous()) * high_ok
    return (below * high - F.pad(low.cumsum(-1), (1, 0)).gather(-1, below)).sum(-1)
