"""Flag the few patients whose diabetes will worsen most, when a miss costs ten false alarms."""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from skimbal import DCLClassifier
from skimbal.metrics import class_report, savings

X, progression = load_diabetes(return_X_y=True, scaled=False)
y = np.where(progression > 260, "worsens", "stable")
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)

# Rows are true classes and columns predictions, both in sorted order: stable, worsens.
cost = [[0, 1], [10, 0]]
model = DCLClassifier(cost_matrix=cost, random_state=0).fit(X, y)
print(class_report(y_test, model.predict(X_test)))
print(
    f"saved against the best blanket rule: {savings(y_test, model.predict(X_test), cost=cost):.0%}"
)

for miss in (2, 10, 50):  # a new price needs no new fit
    model.set_params(cost_matrix=[[0, 1], [miss, 0]])
    print(f"a miss costs {miss}: {np.mean(model.predict(X_test) == 'worsens'):.0%} are flagged")
