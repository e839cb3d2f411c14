"""Each loss against a literal, loop-by-loop reading of its equations."""

import math
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from skimbal import losses, schedulers

NAMES = ["cross_entropy", "balanced_softmax", "focal", "ldam", "class_balanced"]
shapes = {"n": st.integers(2, 24), "a": st.integers(1, 3), "c": st.integers(2, 4)}
seeds = st.integers(0, 10_000)


def batch(n, a, c, seed):
    g = torch.Generator().manual_seed(seed)
    shares = 0.5 ** torch.arange(c + 1.0).roll(1)  # long-tailed, with a few unlabelled
    target = torch.multinomial(shares, n * a, True, generator=g).view(n, a) - 1
    logits = torch.randn(n, a, c, generator=g).requires_grad_()
    counts = torch.randint(1, 500, (a, c), generator=g).float()
    return torch.randn(n, a, 6, generator=g).requires_grad_(), logits, target, counts


def distance(u, v):
    return (u / u.norm() - v / v.norm()).square().sum()


def slow_easy_anchors(embedding, logits, target, margin, k, anchors):
    total = embedding.sum() * 0
    for j in range(target.shape[1]):
        p, y, e = logits[:, j].softmax(1), target[:, j].tolist(), embedding[:, j]
        rows = [i for i, label in enumerate(y) if label >= 0]
        terms, filled = [], 0
        for c in sorted({y[i] for i in rows}, key=lambda c: (y.count(c), c)):
            filled += y.count(c)
            if filled > len(rows) / 2:
                break
            ranked = sorted(rows, key=lambda i, c=c: -p[i, c])
            members = [i for i in ranked if y[i] == c]
            easy = [i for i in members if p[i].argmax() == c][:k]
            impostors = [i for i in ranked if y[i] != c][:k]
            for a, pos, neg in product(
                easy if anchors == "easy" else members, members[-k:], impostors
            ):
                if a != pos:
                    terms.append((margin + distance(e[a], e[pos]) - distance(e[a], e[neg])).relu())
        total = total + sum(terms) / max(len(terms), 1)
    return total


@given(**shapes, seed=seeds, k=st.integers(1, 4), anchors=st.sampled_from(["easy", "all"]))
def test_easy_anchors_match_the_loops(n, a, c, seed, k, anchors):
    embedding, logits, target, _ = batch(n + 8, a, c, seed)
    fast = losses.easy_anchor_triplet_loss(embedding, logits, target, n_hard=k, anchors=anchors)
    slow = slow_easy_anchors(embedding, logits, target, 0.2, k, anchors)
    assert_close(fast, slow, atol=1e-5, rtol=1e-4)
    gradients = [torch.autograd.grad(loss, embedding)[0] for loss in (fast, slow)]
    assert_close(*gradients, atol=1e-5, rtol=1e-4)


@given(**shapes, seed=seeds, g=st.floats(0, 1))
def test_selective_loss_matches_the_loops(n, a, c, seed, g):
    _, logits, target, counts = batch(n, a, c, seed)
    torch.manual_seed(seed)
    fast = losses.selective_loss(logits, target, counts, g)
    torch.manual_seed(seed)
    draws, slow = torch.rand(n, a), torch.zeros(())
    for j in range(a):
        y = [label for label in target[:, j].tolist() if label >= 0]
        wanted = {label: (counts[j, label] / counts[j].min()) ** g for label in y}
        for i, label in enumerate(target[:, j].tolist()):
            if label >= 0:
                r = wanted[label] / sum(wanted.values()) / (y.count(label) / len(y))
                weight = r if r >= 1 else float(draws[i, j] < r)
                slow = slow - weight * logits[i, j].log_softmax(0)[label] / n
    assert_close(fast, slow, atol=1e-5, rtol=1e-4)


def test_selective_weights_balance_the_batch():
    torch.manual_seed(0)
    target = (torch.arange(20_000) < 1000).long()
    weights = losses.selective_weights(target, torch.ones(2))
    assert weights[target == 1].unique().tolist() == [10]
    assert weights[target == 0].sum() == pytest.approx(10_000, rel=0.03)


def slow_row_loss(name, z, label, counts):
    if name == "balanced_softmax":
        z = z + counts.log()
    if name == "ldam":
        z = z - 30 * 0.5 * (counts.min() / counts[label]) ** 0.25 * (torch.arange(len(z)) == label)
    log_p = z.log_softmax(0)[label]
    if name == "class_balanced":
        weights = (1 - 0.9999) / (1 - 0.9999 ** counts.double())
        return -log_p * float(weights[label] * counts.sum() / (weights * counts).sum())
    return -log_p * ((1 - log_p.exp()) ** 2 if name == "focal" else 1)


@pytest.mark.parametrize("name", NAMES)
@given(**shapes, seed=seeds)
def test_classification_losses_match_the_loops(name, n, a, c, seed):
    _, logits, target, counts = batch(n, a, c, seed)
    rows = [(i, j) for i, j in product(range(n), range(a)) if target[i, j] >= 0]
    slow = sum(slow_row_loss(name, logits[i, j], target[i, j], counts[j]) for i, j in rows) / n
    loss = losses.get_loss(name)
    assert loss(logits, target, counts).item() == pytest.approx(
        torch.as_tensor(slow).item(), rel=1e-4
    )
    assert_close(
        loss(logits[:, 0], target[:, 0], counts[0]), loss(logits[:, :1], target[:, :1], counts[:1])
    )


@pytest.mark.parametrize("mining", ["random", "semi-hard", "hard"])
@given(n=shapes["n"], c=shapes["c"], seed=seeds)
def test_mined_triplets_match_the_loops(mining, n, c, seed):
    embedding, _, target, _ = batch(n, 1, c, seed)
    unit, y = F.normalize(embedding[:, 0].detach()), target[:, 0]
    torch.manual_seed(seed)
    positives, negatives, found = losses.mine_triplets(unit, y, mining)
    terms = []
    for i, (p, q) in enumerate(zip(positives.tolist(), negatives.tolist(), strict=True)):
        d = [float(distance(unit[i], other)) for other in unit]
        same = [j for j in range(n) if y[j] == y[i] and j != i]
        other = [j for j in range(n) if y[j] != y[i] and y[j] >= 0]
        assert found[i] == bool(y[i] >= 0 and same and other)
        if found[i]:
            assert p in same and q in other
            beyond = [d[j] for j in other if d[j] > d[p]]
            if mining == "hard":
                assert (d[p], d[q]) == (max(d[j] for j in same), min(d[j] for j in other))
            if mining == "semi-hard":
                assert d[q] == (min(beyond) if beyond else max(d[j] for j in other))
            terms.append(max(0, d[p] - d[q] + 0.2))
    torch.manual_seed(seed)
    loss = losses.triplet_loss(unit, y, mining=mining)
    assert loss.item() == pytest.approx(sum(terms) / max(len(terms), 1), abs=1e-5)


EVERY_LOSS = {
    **{n: lambda e, z, y, counts, n=n: losses.get_loss(n)(z, y, counts) for n in NAMES},
    "selective": lambda e, z, y, counts: losses.selective_loss(z, y, counts, 0.5),
    "easy": lambda e, z, y, counts: losses.easy_anchor_triplet_loss(e, z, y),
    "crl": lambda e, z, y, counts: losses.easy_anchor_triplet_loss(e, z, y, anchors="all"),
    **{
        m: lambda e, z, y, counts, m=m: losses.triplet_loss(e, y, mining=m)
        for m in ("random", "semi-hard", "hard")
    },
    "balance": lambda e, z, y, counts: losses.attribute_balance_penalty(z[:, 0], counts),
}


@pytest.mark.parametrize("name", EVERY_LOSS)
@pytest.mark.parametrize("labels", [[0, 0, 0, 0], [-1, -1, -1, -1], [0, 0, 1, 1], [1]])
def test_degenerate_batches_have_finite_gradients(name, labels):
    embedding = torch.zeros(len(labels), 1, 3, requires_grad=True)
    logits = torch.tensor([80.0, -80]).repeat(len(labels), 1, 1).requires_grad_()
    target, counts = torch.tensor(labels)[:, None], torch.tensor([[9.0, 0]])
    loss = EVERY_LOSS[name](embedding, logits, target, counts)
    loss.backward()
    assert loss.isfinite()
    assert all(t.grad is None or t.grad.isfinite().all() for t in (embedding, logits))
    if name in ("easy", "crl", "random", "semi-hard", "hard") and len(set(labels)) == 1:
        assert loss == 0


@pytest.mark.parametrize("name", EVERY_LOSS)
def test_losses_run_on_meta_tensors(name):
    tensors = [t.detach().to("meta").requires_grad_(t.requires_grad) for t in batch(32, 3, 4, 0)]
    loss = EVERY_LOSS[name](*tensors)
    loss.backward()
    assert loss.is_meta and loss.shape == ()


@pytest.mark.parametrize("name", ["easy", "crl", "random", "semi-hard", "hard"])
def test_triplet_memory_is_quadratic(name):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Largest() as largest:
        EVERY_LOSS[name](*batch(2048, 1, 2, 0)).backward()
    assert 0 < largest.size <= 2048**2


def test_balance_penalty_is_the_mean_square():
    weight, attributes = torch.randn(4, 3), torch.randn(5, 3)
    slow = sum((w @ a) ** 2 for w in weight for a in attributes) / 20
    assert_close(losses.attribute_balance_penalty(weight, attributes), slow)


@given(t=st.floats(0, 1))
def test_schedulers_follow_the_paper(t):
    expected = {
        "convex": math.cos(t * math.pi / 2),
        "linear": 1 - t,
        "concave": 0.049**t,
        "composite": math.cos(t * math.pi) / 2 + 0.5,
    }
    for name, value in expected.items():
        assert schedulers.get_scheduler(name)(t) == pytest.approx(value)
        cut = schedulers.get_scheduler(name, p=0.3, eps=0.1)(t)
        assert cut == pytest.approx(value + 0.1 if t < 0.3 else 0.1)
