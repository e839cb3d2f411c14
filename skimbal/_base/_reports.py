"""What a classifier can say about itself from its held-out scores."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from skimbal._decisions import DecisionRule, estimate_priors, held_out_report
from skimbal._typing import Data


class ReportsMixin:
    """For a classifier whose ``_rule`` decides from what ``_forward`` returns."""

    classes_: NDArray | list[NDArray]

    if TYPE_CHECKING:

        def _rule(self) -> DecisionRule: ...
        def _forward(self, X: Data) -> Tensor: ...

    @property
    def held_out_proba_(self) -> NDArray | list[NDArray]:
        """The training rows' probabilities, from models that never saw them."""
        return self._as_proba(self._rule().held_out_probabilities())

    def report(self) -> pd.DataFrame:
        """Return what to expect of ``predict`` on new rows, judged by the fit's held-out rows.

        It follows the current ``prior``, ``class_weight``, ``cost_matrix`` and
        ``operating_point``, but not ``reject``. A class that was never held out has 0 in
        ``held_out``, and NaN for its figures.

        Returns
        -------
        DataFrame
            A row for each of ``classes_``; where that is a list, for each target and class.
            Its columns are:

            - ``rows``: the class's real rows, each counted by its weight;
            - ``held_out``: how many distinct rows, or groups, the figures rest on;
            - ``frequency``: the share of new rows that the class is taken to have;
            - ``recall``, ``precision`` and ``average_precision``, each followed by the ends of
              its 95% interval, such as ``recall_low`` and ``recall_high``;
            - ``threshold``: the value of ``predict_proba`` above which the class is predicted,
              or NaN if no single value decides.
        """
        rule = self._rule()
        table = held_out_report(rule)
        if not rule.decisions.labels.multi:
            return table.droplevel("attribute")
        return table if isinstance(self.classes_, list) else table[1::2].droplevel("class")

    def estimate_prior(self, X: Data) -> NDArray | list[NDArray]:
        """Return the classes' frequencies among unlabelled rows, for ``set_params(prior=...)``.

        This assumes that each class looks as it did in training, and has only become more or
        less common.

        Parameters
        ----------
        X : table or images
            The rows, as for ``predict``. They should hold some dozens of the rare class.

        Returns
        -------
        ndarray of shape (n_classes,), or a list
            In the order of ``classes_``. Several targets get an array each.
        """
        rule = self._rule()
        estimates = estimate_priors(rule.decisions, rule.calibrated(self._forward(X)))
        return estimates if rule.decisions.labels.multi else estimates[0]

    def _as_proba(self, proba: list[NDArray]) -> NDArray | list[NDArray]:
        if isinstance(self.classes_, list):
            return proba
        return proba[0] if len(proba) == 1 else np.stack(proba, axis=1)[..., 1]
