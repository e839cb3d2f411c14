"""How unlike the training rows a new row is. Classifiers and NoveltyDetector share all of it."""

from skimbal._novelty._images import exposure
from skimbal._novelty._model import Novelty, NoveltyModel
from skimbal._novelty._reject import Reject
from skimbal._novelty._surprise import Surprise
from skimbal._novelty._tables import TableViews
from skimbal._novelty._vocabulary import Vocabulary

__all__ = ["Novelty", "NoveltyModel", "Reject", "Surprise", "TableViews", "Vocabulary", "exposure"]
