"""The ledger of a run, compressed to tens of bytes an entry."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flwr_freerider.report.entry import Entry


@dataclass(frozen=True, repr=False)
class PackedLedger:
    data: bytes = b""
    pages: tuple[tuple[int, int], ...] = ()  # each one's round, and its length in `data`

    def added(self, entries: Sequence[Entry]) -> "PackedLedger":
        """With a page for these entries, which are of one round."""
        if not entries:
            return self
        rows = [list(vars(entry).values())[1:] for entry in entries]
        page = zlib.compress(json.dumps(rows).encode(), 3)
        return PackedLedger(self.data + page, (*self.pages, (entries[0].round, len(page))))

    def entries(self, round: int | None = None) -> Iterator[Entry]:
        start = 0
        for number, length in self.pages:
            if round in (None, number):
                rows = json.loads(zlib.decompress(self.data[start : start + length]))
                yield from (Entry(number, *row) for row in rows)
            start += length
