"""An earlier model, with all that it takes to send it again and to judge the replies."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flwr_freerider.detection.past import Past

Arrays = Mapping[str, bytes]  # serialised, by their places in a message


@dataclass(frozen=True)
class Rung:
    """One step of the ladder by which a client works its way back.

    Attributes:
        number: The rounds of training behind the model.
        model: The model as the server had it.
        sent: What that round's messages held in each place: one array for each size of array.
        past: What the detector knew in that round, with some of the updates that were kept.
    """

    number: int
    model: dict[str, bytes]
    sent: dict[str, list[bytes]]
    past: Past = field(default_factory=Past)

    def counterpart(self, place: str, array: bytes) -> bytes | None:
        """What that round's messages held in place of this array, if anything."""
        stored = self.sent.get(place, [])
        return min(stored, key=lambda one: len(one) != len(array), default=None)


def in_common(messages: Sequence[Arrays]) -> dict[str, list[bytes]]:
    """The arrays that were nobody's own, and so may be sent to anyone.

    Sub-models of different widths are compared only with those of their own width.

    >>> in_common([{"w": b"ab", "own": b"1"}, {"w": b"ab", "own": b"2"}, {"w": b"a"}])
    {'w': [b'ab', b'a']}
    """
    by_size, found = defaultdict(list), defaultdict(list)
    for message in messages:
        for place, array in message.items():
            by_size[place, len(array)].append(array)
    for (place, _), (first, *others) in by_size.items():
        if all(other == first for other in others):
            found[place].append(first)
    return dict(found)
