"""The one error that this package raises for bad input."""

from flwr_freerider.text import printable


class FreeRiderError(ValueError):
    """An option, a data file or a saved state cannot be used. The message names the cause.

    It is the only error that this package raises for bad input.

    Examples:
        >>> from flwr_freerider import FreeRiderError, from_gradients
        >>> try:
        ...     from_gradients(-1)
        ... except FreeRiderError as error:
        ...     print(error)
        learning_rate must be a positive number, not -1
    """

    def __str__(self) -> str:
        return printable(super().__str__())  # a file's name can hold a terminal's escapes
