"""What all readings of a column have in common."""

from abc import ABC, abstractmethod
from dataclasses import fields
from typing import ClassVar, Self

from numpy.typing import NDArray

from skimbal._inputs._teacher import Teacher
from skimbal._inputs.columns._values import Values
from skimbal._typing import State


class Reading(ABC):
    """One way to turn a column's values into numbers. Its dataclass fields are its saved state."""

    #: Its name in ``column_types``, in ``columns_`` and in a saved file.
    kind: ClassVar[str]
    #: Whether ``read`` gives amounts, as opposed to codes.
    gives_amounts: ClassVar[bool] = True

    @property
    def n_values(self) -> int:
        """How many numbers ``read`` gives for a value."""
        return 1

    @abstractmethod
    def read(self, values: Values) -> NDArray:
        """Return ``n_values`` numbers for each distinct value, with NaN where it does not parse."""

    @abstractmethod
    def describe(self) -> str:
        """Return a few words on what was chosen, for ``columns_``."""

    def get_state(self) -> State:
        """Return the reading as plain data."""
        names = [field.name for field in fields(self)]  # type: ignore[arg-type]
        return {"kind": self.kind} | {name: getattr(self, name) for name in names}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Undo ``get_state``."""
        return cls(**{name: value for name, value in state.items() if name != "kind"})


class LearnedReading(Reading):
    """A reading that gives codes, and learns from a teacher what they say about the labels."""

    gives_amounts = False

    @property
    @abstractmethod
    def needs_teacher(self) -> bool:
        """Whether there is anything to learn."""

    @property
    @abstractmethod
    def n_scores(self) -> int:
        """How many numbers ``score`` gives for a value."""

    @abstractmethod
    def learn(self, values: Values, is_rest: NDArray, teacher: Teacher) -> NDArray:
        """Learn, and return for each *row* the scores that it would get if it were new.

        ``is_rest`` says which distinct values are none of the column's categories.
        """

    @abstractmethod
    def score(self, values: Values, is_rest: NDArray) -> NDArray:
        """Return ``n_scores`` numbers for each distinct value."""
