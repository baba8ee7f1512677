"""Scoring verdicts against the truth, which only a simulation has."""

from collections.abc import Set
from dataclasses import dataclass


@dataclass(frozen=True)
class Tally:
    """Accusing nobody has precision 1, and a run with no riders has recall 1."""

    caught: int = 0
    falsely_accused: int = 0
    missed: int = 0

    @classmethod
    def of(cls, accused: Set[int], riders: Set[int]) -> "Tally":
        return cls(len(accused & riders), len(accused - riders), len(riders - accused))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def precision(self) -> float:
        return _share(self.caught, self.falsely_accused)

    @property
    def recall(self) -> float:
        return _share(self.caught, self.missed)

    @property
    def f1(self) -> float:
        return _share(2 * self.caught, self.falsely_accused + self.missed)


def _share(right: int, wrong: int) -> float:
    return right / (right + wrong) if wrong else 1.0
