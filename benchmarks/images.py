"""Default estimators on images, beside hand-written Torch recipes."""

import numpy as np
import timm
import torch
import torch.nn.functional as F
from data import celeba, fashion_lt, header, row, run, timed
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from torch import nn

from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor
from skimbal.backbones import SmallCNN
from skimbal.metrics import mean_balanced_accuracy


def plain_torch(network, X, y, X_test, loss, n_epochs, lr, shares=None):
    """Train with AdamW, one cycle, flips and shifts, and return the test logits."""
    X, X_test = (torch.tensor(x).reshape(*x.shape[:3], -1).permute(0, 3, 1, 2) for x in (X, X_test))
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), lr, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, lr, total_steps=n_epochs * -(-len(X) // 64)
    )
    for _ in range(n_epochs):
        order = (
            torch.randperm(len(X)) if shares is None else torch.multinomial(shares, len(X), True)
        )
        for rows in order.split(64):
            x = X[rows] / 64 - 1.8
            x = torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(3), x)
            x = x.roll(torch.randint(-2, 3, (2,)).tolist(), (2, 3))
            optimizer.zero_grad()
            loss(network(x.contiguous(memory_format=torch.channels_last)), y[rows]).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        return torch.cat([network.eval()(x / 64 - 1.8) for x in X_test.split(64)]).numpy()


def faces(args):
    X, Y, X_test, Y_test, _ = celeba(args.data, args.validation)

    def report(name, odds, seconds):
        scores = (
            mean_balanced_accuracy(Y_test, (odds > 0).astype(int)),
            average_precision_score(Y_test, odds),
        )
        row(name, *(f"{100 * score:.2f}" for score in scores), seconds)

    header("model", "mean balanced accuracy", "average precision", "fit (s)")
    model, seconds = timed(DCLClassifier(random_state=0).fit, X, Y)
    report("DCLClassifier", model.decision_function(X_test), seconds)
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=Y.shape[1])
    loss, share = F.binary_cross_entropy_with_logits, Y.mean(axis=0)
    odds, seconds = timed(plain_torch, network, X, torch.tensor(Y).float(), X_test, loss, 5, 3e-3)
    report("pretrained ResNet-18, 5 epochs", odds, seconds)
    report("the same, threshold at the prior", odds - np.log(share / (1 - share)), seconds)


def clothes(args):
    X, y, X_test, y_test = fashion_lt(args.validation)

    def report(name, predicted, seconds):
        row(name, f"{100 * mean_balanced_accuracy(y_test, predicted):.2f}", seconds)

    header("model", "balanced accuracy", "fit (s)")
    model, seconds = timed(DCLClassifier(random_state=0).fit, X, y)
    report("DCLClassifier", model.predict(X_test), seconds)
    pipeline, seconds = timed(
        make_pipeline(TripletFeatureExtractor(random_state=0), CostSensitiveSVC()).fit, X, y
    )
    report("TripletFeatureExtractor + CostSensitiveSVC", pipeline.predict(X_test), seconds)
    # The same network, length and augmentation, trained by a plain softmax alone.
    softmax = DCLClassifier(
        sampling_scheduler=None, loss="cross_entropy", calibration=False, random_state=0
    )
    pipeline, seconds = timed(make_pipeline(softmax, CostSensitiveSVC()).fit, X, y)
    report("softmax features + CostSensitiveSVC", pipeline.predict(X_test), seconds)
    report("that softmax, threshold at the prior", softmax.predict(X_test), seconds)
    network = nn.Sequential(SmallCNN((1, 28, 28)), nn.LazyLinear(10))
    network(torch.zeros(2, 1, 28, 28))
    shares = torch.tensor(1 / np.bincount(y)[y])
    logits, seconds = timed(
        plain_torch, network, X, torch.tensor(y), X_test, F.cross_entropy, 15, 4e-3, shares
    )
    report("hand-written oversampling, 15 epochs", logits.argmax(axis=1), seconds)


if __name__ == "__main__":
    torch.manual_seed(0)
    run(__doc__, faces, clothes)
