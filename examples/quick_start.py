"""Handwritten digits are given a long tail. Compare skimbal with a plain network on its end."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import recall_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor
from skimbal.datasets import make_long_tail

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, y, test_size=0.4, stratify=y, random_state=0)
X, y = make_long_tail(X, y, ratio=25)

models = {
    "plain MLPClassifier": MLPClassifier(max_iter=1000, random_state=0),
    "DCLClassifier": DCLClassifier(random_state=0),
    "Triplet + CostSensitiveSVC": make_pipeline(
        TripletFeatureExtractor(random_state=0), CostSensitiveSVC()
    ),
}
print(f"{'recall of digit':28}", *(f"{digit:5}" for digit in range(5, 10)), "  all ten")
print(f"{'training rows':28}", *(f"{n:5}" for n in np.bincount(y)[5:]), f"{len(y):9}")
for name, model in models.items():
    recall = recall_score(y_test, model.fit(X, y).predict(X_test), average=None)
    print(f"{name:28}", *(f"{value:5.2f}" for value in recall[5:]), f"{recall.mean():9.2f}")
