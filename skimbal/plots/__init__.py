"""Pictures, in scikit-learn's Display convention. They need the extra ``skimbal[plot]``.

Each has ``from_estimator(..., ax=None)``, which computes, draws and returns the display. Its
``ax_`` and ``figure_`` are matplotlib's, and ``plot(ax)`` draws it again.
"""

from skimbal.plots._attributes import AttributeDisplay
from skimbal.plots._costs import CostCurveDisplay
from skimbal.plots._curriculum import CurriculumDisplay
from skimbal.plots._embedding import EmbeddingDisplay
from skimbal.plots._evidence import EvidenceDisplay
from skimbal.plots._gain import GainDisplay
from skimbal.plots._mistakes import MistakesDisplay
from skimbal.plots._operating_point import OperatingPointDisplay
from skimbal.plots._zero_shot import SeenUnseenDisplay

__all__ = [
    "AttributeDisplay",
    "CostCurveDisplay",
    "CurriculumDisplay",
    "EmbeddingDisplay",
    "EvidenceDisplay",
    "GainDisplay",
    "MistakesDisplay",
    "OperatingPointDisplay",
    "SeenUnseenDisplay",
]
