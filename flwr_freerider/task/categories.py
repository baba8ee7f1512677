"""A column's categories as short hashes, so that their text is neither sent nor stored."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b

from pydantic import BaseModel, ConfigDict

LEAST_WIDTH = 256  # so a hash tells about a byte: one guessed text in 256 would fit it
SEEDS_A_WIDTH = 32


class Categories(BaseModel):
    """Each category has one of the model's inputs. A text finds it by its hash.

    >>> wards = Categories.of(["north", "south"], apart=["east"])
    >>> wards.place("south"), wards.place("east")
    (1, None)
    """

    model_config = ConfigDict(frozen=True)

    seed: int
    width: int
    hashes: tuple[int | None, ...]  # an input that an earlier format left unnamed has none
    pooled: bool = False  # whether a last input takes all other values

    @classmethod
    def of(
        cls, values: Sequence[str], apart: Iterable[str] = (), *, pooled: bool = False
    ) -> "Categories":
        """With the first seed under which no value collides with another, or with those `apart`."""
        named = set(values) - {""}
        others, seed = set(apart) - named, 0
        while True:
            width = LEAST_WIDTH << seed // SEEDS_A_WIDTH
            hashes = {value: _hash(value, seed, width) for value in named}
            taken = set(hashes.values())
            if len(taken) == len(named) and taken.isdisjoint(_hash(o, seed, width) for o in others):
                in_order = tuple(hashes.pop(value, None) for value in values)
                return cls(seed=seed, width=width, hashes=in_order, pooled=pooled)
            seed += 1

    @property
    def inputs(self) -> int:
        return len(self.hashes) + self.pooled

    def place(self, value: str) -> int | None:
        hashed = _hash(value, self.seed, self.width)
        return self.hashes.index(hashed) if hashed in self.hashes else None


def _hash(value: str, seed: int, width: int) -> int:
    return int.from_bytes(blake2b(f"{seed} {value}".encode(), digest_size=8).digest()) % width
