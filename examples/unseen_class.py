"""Read two-digit numbers that have no examples, from a table of what each number is made of."""

import numpy as np
from sklearn.datasets import load_digits

from skimbal import ABNZeroShotClassifier

# Each row is two real handwritten digits, side by side.
X, digit = load_digits(return_X_y=True)
left, right = np.random.default_rng(0).integers(len(X), size=(2, 4000))
X, y = np.c_[X[left], X[right]], 10 * digit[left] + digit[right]
table = {
    number: {f"starts with {d}": number // 10 == d for d in range(10)}
    | {f"ends with {d}": number % 10 == d for d in range(10)}
    for number in range(100)
}

unseen = y % 7 == 0
model = ABNZeroShotClassifier(class_attributes=table, random_state=0).fit(X[~unseen], y[~unseen])
print(f"{len(model.unseen_classes_)} numbers have no examples.")
print(
    f"Among all 100 numbers, {model.score(X[unseen], y[unseen]):.0%} of their rows are read right."
)

row = X[y == 42][:1]
reasons = model.get_feature_names_out()[np.argsort(-model.explain(row)[0])[:2]]
print(f"A 42 is read as {model.predict(row)[0]}, because it {reasons[0]} and {reasons[1]}.")
