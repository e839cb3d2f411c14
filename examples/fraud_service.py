"""From a raw frame of payments to a service: validate in time, set a threshold, explain, export.

Usage: python fraud_service.py [MODEL.onnx]. It needs the extra ``onnx``, and onnxruntime.
"""

import sys

import numpy as np
import onnxruntime
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

import skimbal

# Made-up payments in time order. Large ones at travel shops are risky, and so are those from PE.
rng, n = np.random.default_rng(0), 12_000
X = pd.DataFrame(
    {
        "when": pd.date_range("2026-01-01", periods=n, freq="20min"),
        "shop": rng.choice(["food", "fuel", "travel", "games"], n),
        "country": rng.choice(["NO", "IN", "PE", None], n, p=[0.6, 0.3, 0.05, 0.05]),
        "amount": np.where(rng.random(n) < 0.05, np.nan, rng.lognormal(4, 1, n).round(2)),
    }
)
odds = -6 + 5.5 * ((X.shop == "travel") & (X.amount > 150)) + 4 * (X.country == "PE")
fraud = rng.logistic(size=n) < odds
past, future = X.index < 9000, X.index >= 9000

model = skimbal.DCLClassifier(cv=TimeSeriesSplit(4), random_state=0).fit(X[past], fraud[past])
flagged = model.set_params(operating_point={"recall": 0.8}).predict(X[future])
recall = flagged[fraud[future]].mean()
print(f"Flagging {flagged.mean():.1%} of later payments finds {recall:.0%} of their fraud.")

payment = X[future & (X.shop == "travel") & (X.amount > 500) & (X.country == "NO")][:1]
reasons = pd.Series(model.explain(payment)[0], X.columns).sort_values(ascending=False)
print(f"One has a risk of {model.predict_proba(payment)[0, 1]:.0%}. In log odds:\n{reasons}")

path = sys.argv[1] if len(sys.argv) > 1 else "fraud.onnx"
skimbal.export_onnx(model, path)
request = {
    "when": np.array([[payment["when"].iloc[0].timestamp()]]),
    "shop": np.array([["travel"]]),
    "country": np.array([["NO"]]),
    "amount": payment[["amount"]].to_numpy(),
}
label, served = onnxruntime.InferenceSession(path).run(["label", "probabilities"], request)
print(f"The service answers {label[0]}, with a risk of {served[0, 1]:.0%}.")
