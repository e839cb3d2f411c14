"""Sort questions into classes that have only a name, and then one example.

Usage: python described_by_names.py banking77.csv, or any file with the columns "text" and
"category". The first run downloads a sentence encoder.
"""

import sys

import numpy as np
import pandas as pd

from skimbal import ABNZeroShotClassifier

data = pd.read_csv(sys.argv[1]).sample(frac=1, random_state=0)
X, y = data.text, data.category.to_numpy(str)

# A name such as "card_not_working" is its class's description.
names = np.unique(y)
descriptions = {name: name for name in names}

is_new, place = np.isin(y, names[::5]), data.groupby("category").cumcount().to_numpy()
train, first, test = ~is_new & (place < 30), is_new & (place == 0), is_new & (place > 0)
model = ABNZeroShotClassifier(class_attributes=descriptions, random_state=0).fit(X[train], y[train])
print(f"By name alone, {model.score(X[test], y[test]):.0%} of new classes' rows are right.")

model = model.with_classes(None, X[first], y[first])
print(f"With one example of each, {model.score(X[test], y[test]):.0%} are.")
