"""Find out which curriculum suits a table in which one digit in ten is the rare class."""

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from skimbal import DCLClassifier

X, digit = load_digits(return_X_y=True)
grid = [
    {"sampling_scheduler": ["convex", "concave"]},
    {"loss_scheduler": ["composite"], "loss_scheduler__p": [0.3, 0.6]},
]
network = DCLClassifier(blend=None, n_members=1, random_state=0)  # trees follow no curriculum
search = GridSearchCV(network, grid, cv=2, n_jobs=2).fit(X, digit == 8)
for params, score in zip(
    search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True
):
    print(f"balanced accuracy {score:.3f}  {params}")
