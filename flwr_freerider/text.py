"""Small pieces of wording."""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from natsort import natsort_keygen, ns

MOST_SPANS = 8
# A key that sorts the numbers in names by their size: round-9 before round-10
natural = natsort_keygen(alg=ns.IGNORECASE)


def printable(text: str) -> str:
    """Spell out control characters, direction overrides and lone surrogates."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(number: int, one: str, many: str = "") -> str:
    """
    >>> counted(1, "client"), counted(1200, "reply", "replies")
    ('1 client', '1,200 replies')
    """
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def listed(names: Sequence[str], most: int) -> str:
    """
    >>> listed(["a", "b", "c"], 3), listed(["a", "b", "c", "d"], 2)
    ('a, b and c', 'a, b and 2 more')
    """
    *first, last = [*names[:most], f"{len(names) - most:,} more"] if names[most:] else names
    return f"{', '.join(first)} and {last}" if first else last


def spans(rounds: Iterable[int]) -> str:
    """
    >>> spans([5, 1, 2, 3, 3])
    '1–3, 5'
    """
    runs: list[list[int]] = []
    for round in sorted(set(rounds)):
        if runs and runs[-1][-1] == round - 1:
            runs[-1][1:] = [round]
        else:
            runs.append([round])
    words = ["–".join(map(str, run)) for run in runs]
    if len(words) > MOST_SPANS:
        words[MOST_SPANS - 1 : -1] = ["…"]
    return ", ".join(words)


def in_rounds(rounds: Collection[int]) -> str:
    """
    >>> in_rounds([4]), in_rounds([1, 2, 3, 5])
    ('in round 4', 'in rounds 1 to 3, 5')
    """
    return f"in round{'s' * (len(rounds) > 1)} {spans(rounds).replace('–', ' to ')}"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def file_names(names: Collection[str]) -> dict[str, str]:
    """For each name, one that any file system takes and tells from the others.

    >>> file_names(["St. Mary's", "a/b", "A b"])
    {"St. Mary's": 'St-Mary-s', 'a/b': 'a-b-f78929fc', 'A b': 'A-b-5ce7c1ff'}
    """
    plain = {name: re.sub(r"\W+", "-", name).strip("-")[:50] for name in names}
    uses = Counter(one.lower() for one in plain.values())

    def distinct(name: str) -> str:
        return f"{plain[name]}-{zlib.crc32(ascii(name).encode()):08x}".lstrip("-")

    return {n: one if one and uses[one.lower()] == 1 else distinct(n) for n, one in plain.items()}
