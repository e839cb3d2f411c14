"""Name handwritten digits that have no examples, from the segments that a clock lights for them."""

import numpy as np
from sklearn.datasets import load_digits

from skimbal import ABNZeroShotClassifier

SEGMENTS = ["top", "upper right", "lower right", "bottom", "lower left", "upper left", "middle"]
LIT = "1111110 0110000 1101101 1111001 0110011 1011011 1011111 1110000 1111111 1111011"
table = {
    digit: dict(zip(SEGMENTS, map(int, lit), strict=True)) for digit, lit in enumerate(LIT.split())
}

X, y = load_digits(return_X_y=True)
unseen = np.isin(y, [6, 9])
model = ABNZeroShotClassifier(class_attributes=table, random_state=0).fit(X[~unseen], y[~unseen])
print(f"6 and 9 among all ten digits: {model.score(X[unseen], y[unseen]):.0%}")
model.set_params(candidates="unseen")
print(f"6 against 9: {model.score(X[unseen], y[unseen]):.0%}")

reasons = model.explain(X[y == 6], label=6).mean(axis=0) - model.explain(X[y == 6], label=9).mean(
    axis=0
)
print("what tells a 6 from a 9:", model.get_feature_names_out()[reasons.argmax()])
