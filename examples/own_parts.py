"""Try a new curriculum, loss and backbone against the papers' methods, on long-tailed digits."""

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR

from skimbal import presets


def late_switch(progress):
    """Keep the natural class sizes for half of the training, and then balance them."""
    return 1.0 if progress < 0.5 else 0.0


class TemperedLoss(nn.Module):
    """Cross-entropy with a temperature that is learned."""

    def __init__(self, smoothing=0.0):
        super().__init__()
        self.smoothing = smoothing
        self.log_temperature = nn.Parameter(torch.zeros(()))

    def forward(self, logits, target):
        tempered = logits / self.log_temperature.exp()
        return F.cross_entropy(tempered, target, label_smoothing=self.smoothing)


class GatedLayer(nn.Module):
    """A backbone: it maps a batch of rows to features, and the estimator adds the last layer."""

    def __init__(self, width=64):
        super().__init__()
        self.linear = nn.LazyLinear(2 * width)

    def forward(self, x):
        return F.glu(self.linear(x))


X, y = load_digits(return_X_y=True)
sizes = np.geomspace(170, 9, 10).astype(int)
rows = np.concatenate([np.flatnonzero(y == digit)[:size] for digit, size in enumerate(sizes)])

shared = {"max_epochs": 12, "lr": 0.01, "random_state": 0}
methods = {
    "cross_entropy": presets.cross_entropy(**shared),
    "cost_sensitive": presets.cost_sensitive(**shared),
    "dcl": presets.dcl(**shared),
}
dcl = [methods["dcl"]]
grid = [
    {"model": list(methods.values())},
    {"model": dcl, "model__sampling_scheduler": [late_switch]},
    {"model": dcl, "model__lr_scheduler": [CosineAnnealingLR]},
    {"model": dcl, "model__loss": [TemperedLoss], "model__loss__smoothing": [0.0, 0.1]},
    {"model": dcl, "model__backbone": [GatedLayer], "model__backbone__width": [128]},
]
folds = StratifiedKFold(3, shuffle=True, random_state=0)
search = GridSearchCV(Pipeline([("model", dcl[0])]), grid, cv=folds, error_score="raise")
results = search.fit(X[rows], y[rows]).cv_results_

names = {model: name for name, model in methods.items()}
for params, mean, spread in zip(
    results["params"], results["mean_test_score"], results["std_test_score"], strict=True
):
    changes = [
        f"{key.removeprefix('model__')}={getattr(value, '__name__', value)}"
        for key, value in params.items()
        if key != "model"
    ]
    print(f"balanced accuracy {mean:.3f} ± {spread:.3f} ", names[params["model"]], *changes)
