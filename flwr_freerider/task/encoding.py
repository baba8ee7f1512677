"""How data becomes a model's inputs. The server fixes this once, and tells every site."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.categories import Categories

MAX_BYTES = 4 * 2**30
MAX_CLASSES = 10_000
SAMPLED_VALUES = 10**7
FURTHEST = 10  # a rare value ends no further than this from the mean
FEW_CLASSES = 12
WAY_OUT = "If the classes are right as they are, list them in `classes`"


class PrivateError(FreeRiderError):
    """It quotes the data. A real site keeps that to itself, and tells the server the cause."""

    def __init__(self, cause: str, quoted: str = "") -> None:
        super().__init__(f"{cause}: {quoted}" if quoted else cause)
        self.cause = cause


class Profile(BaseModel):
    """A table's column in two round figures, with which a site compares its own."""

    filled: float  # the share of its cells
    magnitude: float | None = None  # the mean decimal logarithm of its numbers, without zeros


class Encoding(BaseModel):
    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...]
    mean: tuple[float, ...] = (0,)  # one for each input of a row, or one for a whole image
    std: tuple[float, ...] = (1,)
    columns: dict[str, Categories | None] = {}  # a table's; those of numbers have no categories
    percentages: tuple[str, ...] = ()  # the columns in which 95% is 0.95
    profiles: dict[str, Profile] = {}  # runs that began before format version 4 have none

    def fitted_to(self, x: np.ndarray) -> "Encoding":
        """With the scale that standardises `x`, in which NaN stands for a missing value."""
        axis = 0 if x.ndim == 2 else None
        sample = np.ma.masked_invalid(x[:: 1 + x.size // SAMPLED_VALUES].astype(float))
        mean, std = (np.ma.filled(measure(axis), 0) for measure in (sample.mean, sample.std))
        reach = np.fmax(np.fmax.reduce(x, axis) - mean, mean - np.fmin.reduce(x, axis))
        std = np.where(reach > 0, np.fmax(std, reach / FURTHEST), np.fmax(abs(mean), 1))
        scale = {"mean": tuple(mean.ravel().tolist()), "std": tuple(std.ravel().tolist())}
        return self.model_copy(update=scale)


def fold(text: str) -> str:
    """One spelling for a name, whatever its letter case and spacing.

    >>> fold(" Blood  Type")
    'blood type'
    """
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def classes_of(source: Path | str, names: Iterable[str]) -> tuple[str, ...]:
    classes = tuple(names)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise FreeRiderError(f"{source} has {len(classes)} classes; 2 to {MAX_CLASSES} are needed")
    return classes


def check_not_a_quantity(subject: str, names: Sequence[str], counts: np.ndarray) -> None:
    """Many classes have several examples each. As numbers, they also count up from 0 or 1."""
    if len(names) <= FEW_CLASSES:
        return
    is_amount = (
        len(names) > 20
        and all(name.lstrip("-").isdecimal() for name in names)
        and not (0 <= int(names[0]) <= 1 and int(names[-1]) <= len(names) and counts.min() >= 5)
    )
    if is_amount or np.median(counts) < 5:
        raise FreeRiderError(
            f"{subject} has {len(names):,} values in {counts.sum():,} examples, as a quantity or "
            f"an identifier has. Group them into classes. {WAY_OUT}"
        )


def numbered(source: Path | str, labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Each label's place among the classes. Letter case counts only where it tells two apart."""
    places = {fold(name): n for n, name in enumerate(classes)}
    places |= {name: n for n, name in enumerate(classes)}
    distinct, which = np.unique(labels, return_inverse=True)
    names = [str(label) for label in distinct]
    for name in names:
        if fold(name) not in places:
            raise PrivateError(f"{source} has a class that `classes` lacks", repr(name))
    return np.array([places.get(name, places[fold(name)]) for name in names], np.int64)[which]


def check_size(source: Path | str, size: int) -> None:
    if size > MAX_BYTES:
        raise FreeRiderError(f"{source} unpacks to {size / 2**30:.1f} GiB; the limit is 4 GiB")
