"""The one error that this package raises for bad input."""

from flwr_freerider.text import printable


class FreeRiderError(ValueError):
    """An option, data file or saved state cannot be used. The message names the cause."""

    def __str__(self) -> str:
        return printable(super().__str__())  # a file's name can hold a terminal's escapes
