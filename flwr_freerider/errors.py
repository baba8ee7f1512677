"""The one error that this package raises for bad input."""


class FreeRiderError(ValueError):
    """An option, data file or saved state cannot be used. The message names the cause."""
