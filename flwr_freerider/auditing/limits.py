"""How much a stored model may unpack to. It is checked before anything is unpacked."""

from dataclasses import dataclass

MIB, GIB = 2**20, 2**30
LARGEST, LARGEST_PACKING = 16 * GIB, 100


@dataclass(frozen=True)
class Allowance:
    """Trained weights hardly compress, but zeros do, as in a change of nothing.

    So up to `expected` bytes, it does not matter how small the file is.
    """

    expected: int = GIB

    @classmethod
    def beside(cls, global_bytes: int) -> "Allowance":
        """For a reply. A checkpoint can hold its optimizer's state too."""
        return cls(max(64 * MIB, 4 * global_bytes))

    def check(self, unpacked: int, stored: int) -> None:
        limit = min(LARGEST, max(self.expected, LARGEST_PACKING * stored))
        if unpacked > limit:
            raise ValueError(
                f"it unpacks to {unpacked / MIB:,.0f} MiB, and the limit for it is "
                f"{limit / MIB:,.0f} MiB"
            )
