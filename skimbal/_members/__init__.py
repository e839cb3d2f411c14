"""The models whose logits a stack weighs. Each is fitted on the same folds as the networks."""

from skimbal._members._boosting import fit_boosted_trees
from skimbal._members._discriminant import fit_discriminants
from skimbal._members._extra_trees import fit_extra_trees
from skimbal._members._forest import BoostedTrees, ExtraTrees, Forest
from skimbal._members._member import Candidate, Family, Linear, Member, Task, TextScores
from skimbal._members._networks import ClassifierNetwork, ClassifierObjective
from skimbal._members._teacher import FoldTeacher
from skimbal._members._text import text_members

#: How each member other than the networks is fitted.
FAMILIES: dict[str, Family] = {
    "trees": fit_extra_trees,
    "boosting": fit_boosted_trees,
    "discriminant": fit_discriminants,
    "text": text_members,
}
#: The class of each kind of stored member.
KINDS: dict[str, type[Member]] = {cls.kind: cls for cls in (BoostedTrees, ExtraTrees, Linear)}

__all__ = [
    "FAMILIES",
    "KINDS",
    "Candidate",
    "ClassifierNetwork",
    "ClassifierObjective",
    "FoldTeacher",
    "Forest",
    "Linear",
    "Member",
    "Task",
    "TextScores",
]
